#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "vm/format_generated.h"

namespace ferrule::vm {

using format::ElementType;

/// The compiler assumes that no axis is longer.
inline constexpr int64_t kMaxSize = int64_t{1} << 48;

/// The name that NumPy uses.
std::string_view name(ElementType type);
std::optional<ElementType> element_type_named(std::string_view name);
int64_t byte_width(ElementType type);

/// Nothing if a size is negative or the total overflows.
std::optional<int64_t> byte_count(ElementType type, std::span<const int64_t> shape);

/// A dense, row-major array whose elements are naturally aligned.
struct Tensor {
  ElementType type = ElementType::F32;
  std::vector<int64_t> shape;
  std::byte* data = nullptr;
  std::shared_ptr<void> owner = {};  ///< Keeps `data` alive, unless that is someone else's job.
};

/// Such as `float32[2, 3]`.
std::string describe(const Tensor& tensor);

/// Such as `float32[batch, 3]`.
std::string describe(const format::Parameter& parameter);

}  // namespace ferrule::vm
