#include "vm/tensor.h"

#include <algorithm>
#include <array>

#include "vm/error.h"

namespace ferrule::vm {
namespace {

struct ElementInfo {
  std::string_view name;
  int64_t bytes;
};

constexpr auto kElements = std::to_array<ElementInfo>({{"bool", 1},
                                                       {"int8", 1},
                                                       {"int16", 2},
                                                       {"int32", 4},
                                                       {"int64", 8},
                                                       {"uint8", 1},
                                                       {"uint16", 2},
                                                       {"uint32", 4},
                                                       {"uint64", 8},
                                                       {"float32", 4},
                                                       {"float64", 8}});
static_assert(kElements.size() == static_cast<size_t>(ElementType::MAX) + 1);

template <typename Sizes, typename Spell>
std::string describe(ElementType type, const Sizes& shape, Spell spell) {
  std::string sizes;
  for (const auto& size : shape) sizes += (sizes.empty() ? "" : ", ") + spell(size);
  return concatenate(name(type), '[', sizes, ']');
}

}  // namespace

std::string_view name(ElementType type) { return kElements[static_cast<size_t>(type)].name; }

int64_t byte_width(ElementType type) { return kElements[static_cast<size_t>(type)].bytes; }

std::optional<ElementType> element_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kElements, name, &ElementInfo::name);
  if (found == kElements.end()) return std::nullopt;
  return static_cast<ElementType>(found - kElements.begin());
}

std::optional<int64_t> byte_count(ElementType type, std::span<const int64_t> shape) {
  int64_t bytes = byte_width(type);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::string describe(const Tensor& tensor) {
  return describe(tensor.type, tensor.shape, [](int64_t size) { return std::to_string(size); });
}

std::string describe(const format::Parameter& parameter) {
  return describe(parameter.type(), *parameter.shape(), [](const format::Size* size) {
    return size->text() != nullptr ? size->text()->str() : std::to_string(size->value());
  });
}

}  // namespace ferrule::vm
