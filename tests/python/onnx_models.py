"""Small ONNX models for tests, and the comparison of Ferrule's results with a reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ferrule

IR_VERSION = 10


class Graph:
    """Builds a model one node at a time: `y = g.Softmax(x, axis=-1)`.

    An operand is the name of a value, None for one that is left out, or data for a constant.
    Python floats become float32.
    """

    def __init__(self, opset=18):
        self.opset = opset
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype=np.float32):
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def weight(self, data):
        name = f"weight{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(data, name))
        return name

    def node(self, op_type, *operands, outputs=1, **attributes):
        inputs = [self._operand(each) for each in operands]
        name = f"{op_type}_{len(self.nodes)}"
        results = [f"{name}:{position}" for position in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, op_type):
        return lambda *operands, **attributes: self.node(op_type, *operands, **attributes)

    def size(self, x, axis):
        """A vector of one element: a size of `x`, spelled as exporters spell it."""
        return self.Unsqueeze(self.Gather(self.Shape(x), axis, axis=0), [0])

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def _operand(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        data = np.asarray(operand)
        if data.dtype == np.float64 and not isinstance(operand, np.ndarray | np.generic):
            data = data.astype(np.float32)
        return self.Constant(value=numpy_helper.from_array(data))


def tensor(value, dtype):
    return numpy_helper.from_array(np.array(value, dtype))


def make_vm(model):
    return ferrule.VM(ferrule.compile(ferrule.from_onnx(model)))


def onnx_runtime(model):
    """A function from named inputs to ONNX Runtime's results, with its rewrites turned off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def assert_same(got, want):
    """Floats within 1e-4 of the largest finite magnitude in `want`; all else exactly."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f":
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * largest, equal_nan=True)
    else:
        np.testing.assert_array_equal(got, want)


def assert_agrees(model, *runs, reference=None):
    """Compiles `model` once, and compares each run with `reference` or else ONNX Runtime."""
    vm, reference = make_vm(model), reference or onnx_runtime(model)
    for inputs in runs:
        for got, want in zip(vm.run(inputs), reference(inputs), strict=True):
            assert_same(got, np.asarray(want))


def floats(random, *shape):
    return random.standard_normal(shape, dtype=np.float32)


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def checks(module):
    """The run-time checks of a module, as its text form spells them."""
    lines = (line.strip() for line in str(module).splitlines())
    return [line.partition(" from ")[0] for line in lines if line.startswith("check ")]


def from_text(graph, opset=18):
    """A model from a graph in ONNX's own text syntax."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(f"{header}\n{graph}")
