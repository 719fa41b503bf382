// The reference meaning of the tensor dialect: one op at a time, one element at a time, with every
// read checked. It is slow, and shares nothing with code generation but the ops' formulas.
#pragma once

#include <span>
#include <vector>

#include "ir/expr.h"

namespace ferrule::ir {

/// Runs `function`; a kernel in it runs as its ops. Throws ProgramError where a run would fail.
std::vector<Tensor> evaluate(const Function& function, std::span<const Tensor> inputs);

/// The value of a call whose operands are all constants and whose attributes name no symbol.
Tensor evaluate_constant(const Expr& call);

}  // namespace ferrule::ir
