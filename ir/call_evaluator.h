#pragma once

#include <span>
#include <vector>

#include "ir/op.h"

namespace ferrule::ir {

/// The results of one tensor op or built-in, all of whose attributes are numbers. Errors cite
/// `span`.
std::vector<Tensor> evaluate_call(const OpDef& op, std::span<const Tensor> operands,
                                  Attributes attributes, const Span& span);

}  // namespace ferrule::ir
