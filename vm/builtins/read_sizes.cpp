#include <algorithm>

#include "vm/builtins.h"

namespace ferrule::vm::builtins {

void read_sizes(BuiltinCall& call) {
  const auto values = call.tensor(0, ElementType::I64).elements<const int64_t>();
  const std::span<int64_t> sizes = call.allocate_shape(0, values.size());
  std::ranges::copy(values, sizes.begin());
  for (const int64_t size : sizes) {
    if (size < 0 || size > kMaxSize) {
      throw Error(ErrorKind::kInput, "expected a size from 0 to ", kMaxSize, ", got ", size);
    }
  }
}

}  // namespace ferrule::vm::builtins
