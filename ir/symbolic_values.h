// Exporters compute shapes with tensor ops: Shape, Gather, Unsqueeze, Concat, Equal, Where.
// Running each op's formula on Dims instead of numbers turns all of that into sizes, with no rule
// for any particular op.
#pragma once

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace ferrule::ir {

bool may_carry_values(const TensorType& type);

/// The elements of `call`, a tensor op, if they follow from its operands' symbolic values.
std::optional<std::vector<Dim>> infer_values(const Node& call, const SizeFacts& facts);

}  // namespace ferrule::ir
