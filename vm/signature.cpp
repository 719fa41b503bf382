#include "vm/signature.h"

#include <algorithm>
#include <utility>

namespace ferrule::vm {
namespace {

bool is_fixed(const format::Size& size) { return size.symbol() < 0 && size.text() == nullptr; }

template <typename Position>
bool is_in_state(const format::Function& function, uint32_t position, Position first) {
  return std::ranges::any_of(items(function.state()), [&](const format::StateSlot* slot) {
    const uint32_t tensor = (slot->*first)();
    return position == tensor || (slot->growing_axis() >= 0 && position == tensor + 1);
  });
}

// Such as "seq = 7 (axis 1 of input 'ids')", for the first axis that binds `symbol`.
std::string describe_symbol(const format::Function& function, uint32_t symbol, int64_t value) {
  std::string text = concatenate(function.symbols()->Get(symbol)->str(), " = ", value);
  for (const bool state : {false, true}) {
    for (uint32_t position = 0; position < function.inputs()->size(); ++position) {
      if (is_state_input(function, position) != state) continue;
      const format::Parameter& input = *function.inputs()->Get(position);
      for (uint32_t axis = 0; axis < input.shape()->size(); ++axis) {
        if (std::cmp_not_equal(input.shape()->Get(axis)->symbol(), symbol)) continue;
        return concatenate(text, " (axis ", axis, state ? " of state '" : " of input '",
                           input.name()->str(), "')");
      }
    }
  }
  return text;
}

}  // namespace

void InputMatcher::start(const format::Function& function) {
  function_ = &function;
  symbols_.assign(function.symbols()->size(), -1);
}

void InputMatcher::match_tensor(const format::Parameter& expected, ElementType type,
                                std::span<const int64_t> shape) {
  const auto given = [&] { return describe(name(type), shape); };
  if (type != expected.type()) {
    throw Error(ErrorKind::kInput, "expected ", describe(expected), ", got ", given());
  }
  match_sizes(expected, shape, given);
}

void InputMatcher::match_shape(const format::Parameter& expected, std::span<const int64_t> sizes) {
  match_sizes(expected, sizes, [&] { return describe("shape", sizes); });
}

template <typename Describe>
void InputMatcher::match_sizes(const format::Parameter& expected, std::span<const int64_t> sizes,
                               Describe given) {
  const auto mismatch = [&](const auto&... detail) {
    return Error(ErrorKind::kInput, "expected ", describe(expected), ", got ", given(), detail...);
  };
  if (sizes.size() != expected.shape()->size()) {
    throw mismatch(", which has rank ", sizes.size(), ", not ", expected.shape()->size());
  }
  for (uint32_t axis = 0; axis < sizes.size(); ++axis) {
    const format::Size& wanted = *expected.shape()->Get(axis);
    const int64_t size = sizes[axis];
    if (size < 0) throw mismatch("; no size may be negative");
    if (size > kMaxSize) throw mismatch("; no size may exceed ", kMaxSize);
    if (is_fixed(wanted) && size != wanted.value()) throw mismatch();
    if (wanted.symbol() < 0) continue;
    int64_t& bound = symbols_[wanted.symbol()];
    if (bound >= 0 && bound != size) {
      throw mismatch(", but ", describe_symbol(*function_, wanted.symbol(), bound));
    }
    bound = size;
  }
}

std::vector<int64_t> InputMatcher::known_shape(const format::Parameter& parameter) const {
  std::vector<int64_t> shape;
  for (const format::Size* size : *parameter.shape()) {
    shape.push_back(size->symbol() < 0 ? size->value()
                                       : std::max<int64_t>(symbols_[size->symbol()], 0));
  }
  return shape;
}

bool may_match(const format::Parameter& parameter, ElementType type,
               std::span<const int64_t> shape) {
  return type == parameter.type() &&
         std::ranges::equal(items(parameter.shape()), shape,
                            [](const format::Size* wanted, int64_t size) {
                              return !is_fixed(*wanted) || wanted->value() == size;
                            });
}

std::string describe(const format::Program& program, const format::Parameter& parameter) {
  if (parameter.kind() == format::ValueKind::Data) {
    return program.data_types()->Get(parameter.data())->name()->str();
  }
  if (parameter.kind() != format::ValueKind::Tuple) return describe(parameter);
  std::string fields;
  for (const format::Parameter* field : items(parameter.fields())) {
    fields += (fields.empty() ? "" : ", ") + describe(program, *field);
  }
  return concatenate('(', fields, ')');
}

bool is_state_input(const format::Function& function, uint32_t position) {
  return is_in_state(function, position, &format::StateSlot::input);
}

bool is_state_output(const format::Function& function, uint32_t position) {
  return is_in_state(function, position, &format::StateSlot::output);
}

Error check_failure(const format::Function& function, const format::CheckSite& check,
                    const int64_t* integer_registers) {
  std::string text = "expected " + check.condition()->str();
  const char* separator = ", got ";
  for (uint32_t i = 0; i < check.symbols()->size(); ++i) {
    const int64_t value = integer_registers[check.registers()->Get(i)];
    text += std::exchange(separator, " and ");
    text += describe_symbol(function, check.symbols()->Get(i), value);
  }
  if (check.origin()->size() != 0) text += "; required by " + check.origin()->str();
  return Error(ErrorKind::kInput, text);
}

}  // namespace ferrule::vm
