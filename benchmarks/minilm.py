"""Times all-MiniLM-L6-v2, compiled, saved and loaded again, beside ONNX Runtime.

Prints a Markdown table for each model, and fails if any result is off by more than 1e-4.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import ferrule
from minilm_exports import EXPORTS
from timing import alternate

TOLERANCE = 1e-4
# The last four have lengths that divide no tile.
SHAPES = [(1, 1), (1, 16), (1, 128), (8, 77), (1, 512), (1, 7), (1, 37), (3, 101), (1, 251)]


def parse_shape(text: str) -> tuple[int, int]:
    batch, length = map(int, text.split("x"))
    return batch, length


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        nargs="+",
        default=list(EXPORTS),
        help=f"{' or '.join(EXPORTS)} (default: both), or the path of a BERT-like ONNX file",
    )
    parser.add_argument("--shapes", nargs="+", type=parse_shape, default=SHAPES, metavar="BxL")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.12, help="of each engine in a round")
    return parser.parse_args()


def token_batch(batch: int, length: int) -> dict[str, NDArray[np.int64]]:
    """Random words. Every row but the first is padded, as in a real batch."""
    random = np.random.default_rng(0)
    lengths = np.append(length, random.integers((length + 1) // 2, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, np.newaxis]).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if "model name" in line), "unnamed CPU")


def benchmark(name: str, scratch: Path, arguments: argparse.Namespace) -> bool:
    """Prints one model's table, and says whether all its results were right."""
    model = EXPORTS[name](scratch) if name in EXPORTS else Path(name)
    start = time.perf_counter()
    ferrule.compile(ferrule.from_onnx(model), arguments.target).save(scratch / "model.fvm")
    compile_seconds = time.perf_counter() - start

    executable = ferrule.load(scratch / "model.fvm")
    vm = ferrule.VM(executable, threads=arguments.threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    [(target, _)] = executable._native.libraries()
    calls = len(executable._native.launches())
    print(f"\n{name}: compiled for {target} in {compile_seconds:.1f} s, to {calls} kernel calls\n")
    print("| Batch x length | Ferrule, ms | ONNX Runtime, ms | Speed-up | Error |")
    print("|---|--:|--:|--:|--:|")
    all_right = True
    for batch, length in arguments.shapes:
        tokens = token_batch(batch, length)
        inputs = {each.name: tokens[each.name] for each in executable.inputs}
        run_ours, run_theirs = partial(vm.run, inputs), partial(session.run, None, inputs)
        got, want = run_ours()[0], run_theirs()[0]
        error = np.abs(got - want).max() / np.abs(want).max()
        all_right &= got.shape == want.shape and bool(error <= TOLERANCE)
        ours, theirs = alternate([run_ours, run_theirs], arguments.rounds, arguments.seconds)
        speed_up = ours.speed_up_over(theirs)
        print(
            f"| {batch}x{length} | {ours} | {theirs} | {speed_up:.2f} | {error:.0e} |", flush=True
        )
    return all_right


def main() -> None:
    arguments = parse_arguments()
    print(f"{cpu_name()}, {arguments.threads} threads, ONNX Runtime {onnxruntime.__version__}.")
    print(f"Times are the median of {arguments.rounds} rounds, then the fastest and the slowest.")
    print("The speed-up is the median of the rounds' ratios.")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            right = [benchmark(name, Path(scratch), arguments) for name in arguments.model]
        except ferrule.Error as error:
            sys.exit(str(error))
    if not all(right):
        sys.exit(f"Some results differ from ONNX Runtime's by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
