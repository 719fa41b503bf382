"""Greedy decoding with distilgpt2, with the whole loop and its cache inside the VM.

python examples/export_gpt2_step.py step.onnx
python examples/generate_text.py step.onnx "The best way to learn a language is" --check
"""

import argparse
import sys
import time

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

import ferrule

MODEL = "distilbert/distilgpt2"
END_OF_TEXT = 50256


def greedy_loop(step: onnx.ModelProto, end_token: int) -> onnx.ModelProto:
    """A model from `prompt` and `limit` to the tokens that follow, up to `end_token`.

    `step` takes tokens and then its cache. It gives logits for the last token, of shape
    [1, 1, vocabulary], and then the longer cache.
    """
    tokens, *past = step.graph.input
    logits, *present = step.graph.output
    choose = [
        helper.make_node("ArgMax", [logits.name], ["next"], axis=-1, keepdims=0),
        helper.make_node("Constant", [], ["both_axes"], value_ints=[0, 1]),
        helper.make_node("Squeeze", ["next", "both_axes"], ["token"]),
        helper.make_node("Equal", ["token", "end_token"], ["has_ended"]),
        helper.make_node("Not", ["has_ended"], ["goes_on"]),
    ]
    body = helper.make_graph(
        [*step.graph.node, *choose],
        "step",
        [_integers("trip", []), _truth("going"), tokens, *past],
        [_truth("goes_on"), _integers("next", [1, 1]), *present, _integers("token", [])],
    )
    caches = [_empty_like(value) for value in past]
    carried = ["prompt", *(cache.name for cache in caches)]
    outputs = [*(f"{name}.last" for name in carried), "generated"]
    graph = helper.make_graph(
        [helper.make_node("Loop", ["limit", "starts", *carried], outputs, body=body)],
        "greedy",
        [_integers("prompt", [1, "length"]), _integers("limit", [])],
        [_integers("generated", ["count"])],
        [
            *step.graph.initializer,
            *caches,
            _scalar("starts", True),
            _scalar("end_token", end_token),
        ],
    )
    return helper.make_model(graph, opset_imports=step.opset_import, ir_version=step.ir_version)


def _integers(name: str, shape: list[int | str]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.INT64, shape)


def _truth(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.BOOL, [])


def _empty_like(cache: onnx.ValueInfoProto) -> TensorProto:
    """The axis that grows has a name and no value, and so gets the size 0."""
    shape = [size.dim_value for size in cache.type.tensor_type.shape.dim]
    return numpy_helper.from_array(np.zeros(shape, np.float32), f"{cache.name}.empty")


def _scalar(name: str, value: int) -> TensorProto:
    return numpy_helper.from_array(np.array(value), name)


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
    model = greedy_loop(onnx.load(arguments.step), END_OF_TEXT)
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
