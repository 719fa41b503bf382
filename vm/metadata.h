// The generated accessors of vm/format.fbs, and a way to walk their optional vectors.
#pragma once

#include <ranges>

#include "vm/format_generated.h"

namespace ferrule::vm {

using Parameters = flatbuffers::Vector<flatbuffers::Offset<format::Parameter>>;

/// An absent vector counts as empty.
template <typename Item>
uint32_t count(const flatbuffers::Vector<Item>* vector) {
  return vector == nullptr ? 0 : vector->size();
}

template <typename Item>
auto items(const flatbuffers::Vector<Item>* vector) {
  return std::views::iota(uint32_t{0}, count(vector)) |
         std::views::transform([vector](uint32_t position) { return vector->Get(position); });
}

}  // namespace ferrule::vm
