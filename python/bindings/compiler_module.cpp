// ferrule._compiler: builds, parses, prints and compiles modules. ferrule/_compiler.pyi lists what
// it exports.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codegen/driver.h"
#include "errors.h"
#include "gil.h"
#include "ir/builder.h"
#include "ir/evaluator.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "ir_casters.h"

namespace ferrule::python {
namespace {

using ir::Builder;
using ir::Dim;
using ir::Relation;

/// What the Python class `Expr` holds. pybind11 cannot itself hold a pointer to const.
struct Value {
  ir::Expr expr;
};

std::vector<ir::Expr> unwrap(const std::vector<Value>& values) {
  std::vector<ir::Expr> exprs;
  exprs.reserve(values.size());
  for (const Value& value : values) exprs.push_back(value.expr);
  return exprs;
}

void bind_dim(const py::module_& module) {
  py::class_<SymbolicDim>(module, "Dim")
      .def(py::init([](std::string name) { return SymbolicDim{Dim::symbol(std::move(name))}; }))
      .def("__add__", [](const Dim& a, const Dim& b) { return a + b; })
      .def("__radd__", [](const Dim& a, const Dim& b) { return b + a; })
      .def("__sub__", [](const Dim& a, const Dim& b) { return a - b; })
      .def("__rsub__", [](const Dim& a, const Dim& b) { return b - a; })
      .def("__mul__", [](const Dim& a, const Dim& b) { return a * b; })
      .def("__rmul__", [](const Dim& a, const Dim& b) { return b * a; })
      .def("__neg__", [](const Dim& a) { return -a; })
      .def(
          "__eq__", [](const Dim& a, const Dim& b) { return a == b; }, py::is_operator())
      .def("__repr__", [](const Dim& a) { return to_str(a.str()); });
}

Value parameter(std::string name, const std::string& dtype, ir::Shape shape) {
  return {ir::make_var(std::move(name), {ir::TensorType{to_dtype(dtype), std::move(shape)}})};
}

Value literal(const py::array& data) { return {ir::make_literal(to_tensor(data))}; }

Value constant(std::string name, const py::array& data) {
  if (data.size() <= ir::kSmallTensorSize) return literal(data);
  return {ir::make_weight(std::move(name), to_tensor(data))};
}

std::optional<py::array> constant_data(const Value& value) {
  const auto* constant = value.expr->as<ir::Constant>();
  if (constant == nullptr || !constant->data) return std::nullopt;
  return copy_to_array(*constant->data);
}

void bind_expr(py::module_& module) {
  py::class_<Value>(module, "Expr")
      .def_property_readonly("dtype",
                             [](const Value& x) { return numpy_name(x.expr->tensor().dtype); })
      .def_property_readonly("rank", [](const Value& x) { return x.expr->tensor().rank(); })
      .def("constant_data", constant_data);
  module.def("parameter", parameter).def("literal", literal).def("constant", constant);
}

ir::Attribute to_attribute(py::handle value, ir::AttributeKind kind) {
  switch (kind) {
    case ir::AttributeKind::kDim: return value.cast<Dim>();
    case ir::AttributeKind::kDims: return value.cast<std::vector<Dim>>();
    case ir::AttributeKind::kFloat: return value.cast<double>();
    case ir::AttributeKind::kDType: return to_dtype(value.cast<std::string>());
  }
  __builtin_unreachable();
}

Value call(Builder& builder, std::string_view op_name, const py::args& operands,
           const py::kwargs& keywords) {
  const ir::OpDef& op = ir::find_op(op_name);
  ir::Attributes attributes;
  for (const auto& [key, value] : keywords) {
    const auto name = key.cast<std::string>();
    attributes.emplace(name, to_attribute(value, find_attribute(op, name).kind));
  }
  return {builder.call(op, unwrap(operands.cast<std::vector<Value>>()), std::move(attributes))};
}

std::optional<std::vector<Dim>> symbolic_values(const Builder& builder, const Value& x) {
  const auto& values = x.expr->tensor().values;
  if (!values) return std::nullopt;
  return builder.facts().simplify(*values);
}

ir::Module finish(Builder& builder, const std::vector<Value>& parameters,
                  const std::vector<Value>& results, std::vector<std::string> result_names,
                  std::map<std::string, std::string> metadata) {
  ir::Module module{.functions = {}, .metadata = std::move(metadata)};
  module.functions.push_back({.name = std::string(ir::kEntryFunction),
                              .params = unwrap(parameters),
                              .result_names = std::move(result_names),
                              .body = builder.finish(unwrap(results))});
  ir::verify(module, ir::Form::kSource);
  return module;
}

template <auto kQuery>
auto ask_facts(const Builder& builder, const Dim& a, const Dim& b) {
  return (builder.facts().*kQuery)(a, b);
}

template <Relation kRelation>
void require(Builder& builder, const Dim& a, const Dim& b) {
  builder.require({kRelation, a, b});
}

void bind_builder(const py::module_& module) {
  using ir::SizeFacts;
  py::class_<Builder>(module, "Builder")
      .def(py::init())
      .def("set_span", [](Builder& b, std::string text) { b.set_span(ir::Span(std::move(text))); })
      .def("call", call)
      .def("bind", [](Builder& b, const Value& x,
                      std::string name) { return Value{b.bind(x.expr, std::move(name))}; })
      .def("finish", finish)
      .def("shape", [](const Builder& b,
                       const Value& x) { return b.facts().simplify(x.expr->tensor().shape); })
      .def("symbolic_values", symbolic_values)
      .def("min", ask_facts<&SizeFacts::min>)
      .def("max", ask_facts<&SizeFacts::max>)
      .def("floor_div", ask_facts<&SizeFacts::floor_div>)
      .def("ceil_div", ask_facts<&SizeFacts::ceil_div>)
      .def("may_be_one", [](const Builder& b, const Dim& x) { return b.facts().may_be_one(x); })
      .def("require_equal", require<Relation::kEqual>)
      .def("require_at_most", require<Relation::kLessEqual>);
}

std::vector<py::array> evaluate(const ir::Module& module, const std::vector<py::array>& arrays) {
  const ir::Function* function = module.find(ir::kEntryFunction);
  if (function == nullptr) throw ir::ProgramError("there is no function @{}", ir::kEntryFunction);
  std::vector<ir::Tensor> inputs;
  inputs.reserve(arrays.size());
  for (const py::array& array : arrays) inputs.push_back(to_tensor(array));
  std::vector<py::array> results;
  for (const ir::Tensor& result : ir::evaluate(*function, inputs)) {
    results.push_back(copy_to_array(result));
  }
  return results;
}

void bind_module(py::module_& module) {
  py::class_<ir::Module>(module, "Module").def("__str__", [](const ir::Module& self) {
    return to_str(ir::print(self));
  });
  py::class_<vm::Pages>(module, "Image", py::buffer_protocol()).def_buffer([](vm::Pages& image) {
    return py::buffer_info(reinterpret_cast<const uint8_t*>(image.data()), std::ssize(image));
  });
  module.def("parse", [](std::string_view text) { return ir::parse(text); });
  module.def("compile", codegen::compile, py::call_guard<GilRelease>());
  module.def("evaluate", evaluate);
}

void translate(std::exception_ptr exception) {
  try {
    std::rethrow_exception(std::move(exception));
  } catch (const ir::ProgramError& error) {
    set_error("ProgramError", error.what());
  } catch (...) {
    translate_current_exception();
  }
}

}  // namespace

PYBIND11_MODULE(_compiler, module) {
  py::register_local_exception_translator(translate);
  bind_dim(module);
  bind_expr(module);
  bind_module(module);
  bind_builder(module);
}

}  // namespace ferrule::python
