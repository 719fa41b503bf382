#include "vm/signature.h"

#include <algorithm>

namespace ferrule::vm {
namespace {

// Such as "seq = 7 (axis 1 of input 'ids')", for the first axis that binds `symbol`.
std::string describe_symbol(const format::Function& function, uint32_t symbol, int64_t value) {
  std::string text = concatenate(function.symbols()->Get(symbol)->str(), " = ", value);
  for (const format::Parameter* input : *function.inputs()) {
    for (uint32_t axis = 0; axis < input->shape()->size(); ++axis) {
      if (input->shape()->Get(axis)->symbol() == static_cast<int64_t>(symbol)) {
        return concatenate(text, " (axis ", axis, " of input '", input->name()->str(), "')");
      }
    }
  }
  return text;
}

void bind_input(const format::Function& function, const format::Parameter& parameter,
                const Tensor& input, std::span<int64_t> symbols) {
  const auto mismatch = [&](const auto&... detail) {
    return Error(ErrorKind::kInput, "input '", parameter.name()->str(), "': expected ",
                 describe(parameter), ", got ", describe(input), detail...);
  };
  if (input.type != parameter.type()) throw mismatch();
  if (input.shape.size() != parameter.shape()->size()) {
    throw mismatch(", which has rank ", input.shape.size(), ", not ", parameter.shape()->size());
  }
  for (uint32_t axis = 0; axis < input.shape.size(); ++axis) {
    const format::Size& expected = *parameter.shape()->Get(axis);
    const int64_t size = input.shape[axis];
    if (size < 0 || size > kMaxSize) throw mismatch("; no size may exceed ", kMaxSize);
    if (expected.symbol() < 0) {
      if (size != expected.value()) throw mismatch();
      continue;
    }
    int64_t& bound = symbols[expected.symbol()];
    if (bound >= 0 && bound != size) {
      throw mismatch(", but ", describe_symbol(function, expected.symbol(), bound));
    }
    bound = size;
  }
}

}  // namespace

void bind_inputs(const format::Function& function, std::span<const Tensor> inputs,
                 std::span<int64_t> symbols) {
  if (inputs.size() != function.inputs()->size()) {
    throw Error(ErrorKind::kInput, "expected ", function.inputs()->size(), " inputs, got ",
                inputs.size());
  }
  std::ranges::fill(symbols, -1);
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    bind_input(function, *function.inputs()->Get(i), inputs[i], symbols);
  }
}

Error check_failure(const format::Function& function, const format::CheckSite& check,
                    std::span<const int64_t> symbols) {
  std::string text = "expected " + check.condition()->str();
  const char* separator = ", got ";
  for (const uint32_t symbol : *check.symbols()) {
    text += std::exchange(separator, " and ") + describe_symbol(function, symbol, symbols[symbol]);
  }
  if (check.origin()->size() != 0) text += "; required by " + check.origin()->str();
  return Error(ErrorKind::kInput, text);
}

}  // namespace ferrule::vm
