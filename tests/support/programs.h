// Programs and their inputs, written as text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/evaluator.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "support/errors.h"

namespace ferrule::test {

/// The first function of `text`.
inline ir::Function function_of(std::string_view text) { return ir::parse(text).functions.at(0); }

/// The value of an expression with no variables, such as `f32[2](1, 2)`.
inline ir::Tensor tensor_of(std::string_view expression) {
  return ir::evaluate(function_of(fmt::format("fn @f() {{ return {} }}", expression)), {}).at(0);
}

/// A tensor that holds 0, 1, 2 and so on.
inline ir::Tensor counting(ir::DType dtype, const std::vector<int64_t>& shape) {
  std::vector<ir::Scalar> elements(ir::product(ir::Shape(shape.begin(), shape.end())).offset());
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = {dtype, i};
  return {dtype, shape, elements};
}

/// The conditions that `function` checks, in order.
inline std::vector<std::string> checks_of(const ir::Function& function) {
  std::vector<std::string> conditions;
  for (const ir::Binding& binding : function.body.bindings) {
    if (const auto* check = binding.value->as<ir::Check>()) {
      conditions.push_back(check->condition.str());
    }
  }
  return conditions;
}

/// Why `text` is refused.
inline std::string parse_error(std::string_view text) {
  return message_of<ir::ProgramError>([&] { ir::parse(text, "model.fir"); });
}

}  // namespace ferrule::test
