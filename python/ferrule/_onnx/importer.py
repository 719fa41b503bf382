"""Walks an ONNX graph in order and builds a module.

Types come from the graph's inputs and the IR's own rules. The shapes that a file declares for its
outputs and intermediate values are often stale, and are not read.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import onnx

from ferrule import _compiler
from ferrule._compiler import Dim, Expr, Module
from ferrule._errors import ProgramError
from ferrule._files import StrPath
from ferrule._onnx.context import CONVERTERS, Context, Size
from ferrule._onnx.reading import read_model
from ferrule._onnx.support import default_opset, node_name, require_supported_operators
from ferrule._onnx.tensors import to_array, to_dtype


def import_model(source: StrPath | onnx.ModelProto) -> Module:
    if isinstance(source, onnx.ModelProto):
        return _Importer(source).build()
    model = read_model(source)
    with _errors_at(f"cannot import {source}"):
        return _Importer(model).build()


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except ProgramError as error:
        raise ProgramError(f"{place}: {error}") from None


class _Importer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._context = Context(default_opset(model))
        self._values: dict[str, Expr] = {}
        self._symbols = {
            size.dim_param
            for value in model.graph.input
            for size in value.type.tensor_type.shape.dim
        }
        self._checker = onnx.checker.C.CheckerContext()
        self._checker.ir_version = onnx.IR_VERSION
        self._checker.opset_imports = dict.fromkeys(("", "ai.onnx"), self._context.opset)

    def build(self) -> Module:
        graph = self._model.graph
        require_supported_operators(graph, self._context.opset)
        if not graph.output:
            raise ProgramError("the model has no outputs")
        if graph.sparse_initializer:
            raise ProgramError("sparse initializers are not supported")

        for tensor in graph.initializer:
            with _errors_at(f"initializer '{tensor.name}'"):
                self._define(tensor.name, _compiler.constant(tensor.name, to_array(tensor)))
        # An input that has an initializer is taken as that constant.
        inputs = [value for value in graph.input if value.name not in self._values]
        for value in inputs:
            with _errors_at(f"input '{value.name}'"):
                self._define(value.name, self._parameter(value))
        for node in graph.node:
            span = f"{node.op_type} node '{node_name(node)}'"
            self._context.set_span(span)
            with _errors_at(span):
                self._convert(node)
        with _errors_at("the model's outputs"):
            results = [self._value(value.name) for value in graph.output]

        return self._context.finish(
            [self._value(value.name) for value in inputs],
            results,
            [value.name for value in graph.output],
            {entry.key: entry.value for entry in self._model.metadata_props},
        )

    def _define(self, name: str, value: Expr) -> None:
        if not name:
            raise ProgramError("it has no name")
        if name in self._values:
            raise ProgramError(f"'{name}' is defined twice")
        self._values[name] = value

    def _value(self, name: str) -> Expr:
        if name not in self._values:
            raise ProgramError(f"'{name}' is no input, initializer or output of an earlier node")
        return self._values[name]

    def _parameter(self, value: onnx.ValueInfoProto) -> Expr:
        if not value.type.HasField("tensor_type"):
            raise ProgramError("only tensors are supported")
        tensor = value.type.tensor_type
        if not tensor.HasField("shape"):
            raise ProgramError("the model does not give its rank")
        shape = [
            self._size(size, f"{value.name}.{axis}") for axis, size in enumerate(tensor.shape.dim)
        ]
        return _compiler.parameter(value.name, to_dtype(tensor.elem_type), shape)

    def _size(self, size: onnx.TensorShapeProto.Dimension, fallback_name: str) -> Size:
        # Some exporters write -1 or "?" for a size that they do not name.
        if size.HasField("dim_value") and size.dim_value >= 0:
            return int(size.dim_value)
        if size.dim_param not in ("", "?"):
            return Dim(size.dim_param)
        while fallback_name in self._symbols:
            fallback_name += "_"
        self._symbols.add(fallback_name)
        return Dim(fallback_name)

    def _convert(self, node: onnx.NodeProto) -> None:
        self._check_against_schema(node)
        context = self._context
        context.output_name = node.output[0]
        context.output_count = len(node.output)
        inputs = [self._value(name) if name else None for name in node.input]
        if None in inputs and _is_variadic(node.op_type):
            raise ProgramError("none of its inputs may be left out")
        converted = CONVERTERS[node.op_type](context, *inputs, **_attributes(node))
        results = converted if isinstance(converted, list) else [converted]
        for name, result in zip(node.output, results, strict=False):
            if name:
                self._define(name, context.bind(result, name))

    def _check_against_schema(self, node: onnx.NodeProto) -> None:
        """Afterwards the node has the inputs, outputs and attributes that its opset prescribes."""
        try:
            onnx.checker.check_node(node, self._checker)
        except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
            raise ProgramError(str(error).partition("\n")[0]) from None


@cache
def _signature(op_type: str) -> inspect.FullArgSpec:
    return inspect.getfullargspec(CONVERTERS[op_type])


def _is_variadic(op_type: str) -> bool:
    return _signature(op_type).varargs is not None


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    signature = _signature(node.op_type)
    for attribute in node.attribute:
        if attribute.ref_attr_name or attribute.name not in signature.args + signature.kwonlyargs:
            raise ProgramError(f"the attribute '{attribute.name}' is not supported")
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
