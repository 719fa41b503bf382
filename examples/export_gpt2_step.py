"""Exports one decoding step of distilgpt2 to ONNX, with its cache as inputs and outputs.

python examples/export_gpt2_step.py step.onnx
"""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache

MODEL = "distilbert/distilgpt2"


class Step(torch.nn.Module):  # type: ignore[misc]  # mypy does not read torch.
    """From new tokens and the keys and values of earlier ones, to logits and a longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache: Any = DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values

        seen, new = past[0].shape[2], tokens.shape[1]
        positions = torch.arange(seen, seen + new)
        is_future = torch.arange(seen + new) > positions[:, None]
        logits = self.model(
            tokens,
            past_key_values=cache,
            position_ids=positions[None],
            attention_mask=torch.where(is_future, -torch.inf, 0.0)[None, None],
            logits_to_keep=1,
        ).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the .onnx file to write")
    output = parser.parse_args().output

    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager")
    heads, width, count = model.config.n_head, model.config.n_embd, 2 * model.config.n_layer
    past = [f"past{i}" for i in range(count)]
    cache = [torch.zeros(1, heads, 3, width // heads) for _ in past]
    torch.onnx.export(
        Step(model).eval(),
        (torch.zeros(1, 2, dtype=torch.int64), *cache),
        output,
        input_names=["tokens", *past],
        output_names=["logits", *(f"present{i}" for i in range(count))],
        dynamic_axes={"tokens": {1: "new"}} | {name: {2: "seen"} for name in past},
        opset_version=18,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
