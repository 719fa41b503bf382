// Kernels in the calling convention of generated code. Each task handles one element.
#include <algorithm>
#include <type_traits>

#include "vm/kernel_abi.h"

using ferrule::vm::Fault;

/// buffers[1] = buffers[0] * sizes[0], staged through scratch in blocks of sizes[1].
extern "C" void scale(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end,
                      void* scratch, Fault* /*fault*/) {
  const auto* input = static_cast<const int64_t*>(buffers[0]);
  auto* output = static_cast<int64_t*>(buffers[1]);
  auto* block = static_cast<int64_t*>(scratch);
  for (; begin < end; begin += sizes[1]) {
    const int64_t count = std::min(sizes[1], end - begin);
    for (int64_t i = 0; i < count; ++i) block[i] = input[begin + i] * sizes[0];
    std::copy_n(block, count, output + begin);
  }
}

/// buffers[2] = buffers[0][buffers[1]], where the table has sizes[0] entries.
extern "C" void look_up(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end,
                        void* /*scratch*/, Fault* fault) {
  const auto* table = static_cast<const int64_t*>(buffers[0]);
  const auto* positions = static_cast<const int64_t*>(buffers[1]);
  for (int64_t i = begin; i < end; ++i) {
    if (positions[i] < 0 || positions[i] >= sizes[0]) {
      *fault = {.site = 1, .index = positions[i], .extent = sizes[0]};
      return;
    }
    static_cast<int64_t*>(buffers[2])[i] = table[positions[i]];
  }
}

static_assert(std::is_same_v<decltype(&scale), ferrule::vm::KernelFunction>);
static_assert(std::is_same_v<decltype(&look_up), ferrule::vm::KernelFunction>);
