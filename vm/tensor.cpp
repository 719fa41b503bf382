#include "vm/tensor.h"

#include <algorithm>

#include "vm/error.h"

namespace ferrule::vm {
namespace {

template <typename Sizes, typename Spell>
std::string subscript(std::string_view head, const Sizes& shape, Spell spell) {
  std::string sizes;
  for (const auto& size : shape) sizes += (sizes.empty() ? "" : ", ") + spell(size);
  return concatenate(head, '[', sizes, ']');
}

}  // namespace

std::optional<ElementType> element_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kElements, name, &ElementInfo::name);
  if (found == kElements.end()) return std::nullopt;
  return static_cast<ElementType>(found - kElements.begin());
}

std::string describe(std::string_view head, std::span<const int64_t> sizes) {
  return subscript(head, sizes, [](int64_t size) { return std::to_string(size); });
}

std::string describe(const Tensor& tensor) { return describe(name(tensor.type), tensor.shape); }

std::string describe(const format::Parameter& parameter) {
  const auto head = parameter.kind() == format::ValueKind::Shape ? "shape" : name(parameter.type());
  return describe(head, std::vector(parameter.shape()->begin(), parameter.shape()->end()));
}

std::string describe(std::string_view head, std::span<const format::Size* const> sizes) {
  return subscript(head, sizes, [](const format::Size* size) {
    return size->text() != nullptr ? size->text()->str() : std::to_string(size->value());
  });
}

}  // namespace ferrule::vm
