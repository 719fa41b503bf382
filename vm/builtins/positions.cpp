// Built-ins that find positions in a tensor, or write to them.
#include <algorithm>
#include <array>

#include "vm/builtins.h"

namespace ferrule::vm::builtins {

void nonzero(BuiltinCall& call) {
  const auto mask = call.tensor(0, ElementType::Bool, 1).elements<const uint8_t>();
  const int64_t count = std::ssize(mask) - std::ranges::count(mask, uint8_t{0});
  const auto positions =
      call.allocate_tensor(0, ElementType::I64, std::array{count}).elements<int64_t>();
  // Every position is written and only the true ones are kept: a branch would be unpredictable.
  for (int64_t i = 0, found = 0; found < count && i < std::ssize(mask); ++i) {
    positions[found] = i;
    found += mask[i] != 0 ? 1 : 0;
  }
  call.poll(std::ssize(mask));
}

void scatter_rows(BuiltinCall& call) {
  const ElementType type = call.tensor(0).type;
  const TensorObject& x = call.tensor(0, type, 2);
  const auto positions = call.tensor(1, ElementType::I64, 1).elements<const int64_t>();
  const TensorObject& rows = call.tensor(2, type, 2);
  if (!std::ranges::equal(rows.shape(), std::array{std::ssize(positions), x.shape()[1]})) {
    throw Error(ErrorKind::kInput, "expected one row for each position");
  }
  std::byte* result = call.allocate_tensor(0, type, x.shape()).data;
  std::copy_n(x.data, x.bytes, result);

  const int64_t count = x.shape()[0];
  const int64_t row_bytes = x.shape()[1] * byte_width(type);
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const int64_t position = positions[i];
    if (position < 0 || position >= count) {
      throw Error(ErrorKind::kInput, "index ", position, " is out of range for an axis of size ",
                  count);
    }
    std::copy_n(rows.data + i * row_bytes, row_bytes, result + position * row_bytes);
  }
  call.poll(x.bytes + rows.bytes);
}

}  // namespace ferrule::vm::builtins
