"""Fetches all-MiniLM-L6-v2 and compiles it once, for every batch size and length.

python examples/compile_minilm.py minilm.fvm
"""

import argparse
import time

from huggingface_hub import hf_hub_download

import ferrule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the .fvm file to write")
    output = parser.parse_args().output

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    start = time.perf_counter()
    executable = ferrule.compile(ferrule.from_onnx(model))
    executable.save(output)

    print(f"Compiled {output} in {time.perf_counter() - start:.1f} s")
    for tensor in (*executable.inputs, *executable.outputs):
        print(f"  {tensor}")


if __name__ == "__main__":
    main()
