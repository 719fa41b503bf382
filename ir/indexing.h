// Moving between an element's coordinates in one shape and in another.
#pragma once

#include "ir/dim.h"
#include "ir/size_facts.h"

namespace ferrule::ir {

/// The row-major position of `index` in `shape`.
Dim flatten(const Index& index, const Shape& shape);

/// The coordinates of row-major `position` in `shape`.
Index unflatten(const Dim& position, const Shape& shape, const SizeFacts& facts);

/// The coordinates in `to` of the element at `index` in `from`. Only axes that the reshape really
/// splits or merges get a division.
Index reshape_index(const Index& index, const Shape& from, const Shape& to, const SizeFacts& facts);

/// Where an operand of shape `operand` is read for element `index` of a result of shape `result`
/// that it broadcasts to. An axis that may turn out to be 1 gets a stride of 0 or 1 at run time.
Index broadcast_index(const Index& index, const Shape& result, const Shape& operand,
                      const SizeFacts& facts);

}  // namespace ferrule::ir
