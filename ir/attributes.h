#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ir/dim.h"
#include "ir/dtype.h"

namespace ferrule::ir {

/// The compile-time arguments of a call. Plain integers are constant Dims.
using Attribute = std::variant<Dim, std::vector<Dim>, double, DType>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// In the order of Attribute's alternatives.
enum class AttributeKind : uint8_t { kDim, kDims, kFloat, kDType };

/// Calls `visit` on every Dim in `attributes`, which may be const or not.
template <typename Map, typename Visit>
void for_each_dim(Map& attributes, Visit visit) {
  for (auto& [name, value] : attributes) {
    if (auto* dim = std::get_if<Dim>(&value)) visit(*dim);
    if (auto* dims = std::get_if<std::vector<Dim>>(&value)) {
      for (auto& dim : *dims) visit(dim);
    }
  }
}

}  // namespace ferrule::ir
