"""Small models, each of a kind that some compiler or runtime has got wrong.

A folder of cases/ holds the model in ONNX's text syntax, and arrays named `run<k>.in.<name>` and
`run<k>.out.<position>`. The expected values are what NumPy makes of the specification.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import make_vm

CASES = sorted((Path(__file__).parent / "cases").iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    vm = make_vm(onnx.parser.parse_model((case / "model.onnxtxt").read_text(encoding="utf-8")))
    with np.load(case / "data.npz") as file:
        data = dict(file)
    for run in sorted({key.partition(".")[0] for key in data}):
        prefix = f"{run}.in."
        inputs = {key.removeprefix(prefix): x for key, x in data.items() if key.startswith(prefix)}
        for position, got in enumerate(vm.run(inputs)):
            want = data[f"{run}.out.{position}"]
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
            else:
                np.testing.assert_array_equal(got, want)
