"""Two ONNX files of all-MiniLM-L6-v2, which spell one architecture with different operators."""

from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download

INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")


def published(_scratch: Path) -> Path:
    """The opset 11 file that Xenova published."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def exported(scratch: Path) -> Path:
    """An opset 17 export by the installed torch and transformers, written under `scratch`."""
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):  # type: ignore[misc]  # mypy does not read torch.
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.model(**dict(zip(INPUT_NAMES, inputs, strict=True))).last_hidden_state

    path = scratch / "exported.onnx"
    ids = torch.ones(2, 8, dtype=torch.int64)
    torch.onnx.export(
        Encoder().eval(),
        (ids, torch.ones_like(ids), torch.zeros_like(ids)),
        path,
        dynamo=False,
        opset_version=17,
        input_names=list(INPUT_NAMES),
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "seq"} for name in (*INPUT_NAMES, "last_hidden_state")},
    )
    return path


EXPORTS: dict[str, Callable[[Path], Path]] = {"published": published, "exported": exported}
