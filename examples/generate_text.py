"""Greedy decoding with distilgpt2, with the whole loop and its cache inside the VM.

python examples/export_gpt2_step.py step.onnx
python examples/generate_text.py step.onnx "The compiler turned the loop into" --check
"""

import argparse
import sys
import time

import numpy as np
import onnx
from tokenizers import Tokenizer

import ferrule
from greedy_loop import greedy_loop

MODEL = "distilbert/distilgpt2"


def generate_with_pytorch(prompt: list[int], limit: int) -> list[int]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=limit, do_sample=False)
    return [int(token) for token in tokens[0][len(prompt) :]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", help="the file that export_gpt2_step.py wrote")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
    parser.add_argument("--check", action="store_true", help="compare the tokens with PyTorch's")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained(MODEL)
    model = greedy_loop(onnx.load(arguments.step), tokenizer.token_to_id("<|endoftext|>"))
    vm = ferrule.VM(ferrule.compile(ferrule.from_onnx(model)))

    prompt = tokenizer.encode(arguments.prompt).ids
    start = time.perf_counter()
    tokens = vm(np.array([prompt]), np.array(arguments.tokens)).tolist()
    seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens))
    print(f"{len(tokens)} tokens in {seconds:.2f} s")

    if arguments.check:
        if tokens != generate_with_pytorch(prompt, arguments.tokens):
            sys.exit("PyTorch gives other tokens")
        print("PyTorch gives the same tokens")


if __name__ == "__main__":
    main()
