// The reference meaning of a program: one op at a time, one element at a time, with every
// read checked. It is slow, and shares nothing with code generation but the ops' formulas.
#pragma once

#include <span>
#include <vector>

#include "ir/expr.h"

namespace ferrule::ir {

/// Calls that are not tail calls may nest this deep. They take no room on the native stack.
inline constexpr size_t kMaxEvaluationDepth = 100'000;

/// Runs the entry function, whose parameters and results must be tensors. A kernel runs as its ops;
/// memory must not be explicit. Throws ProgramError where a run would fail.
std::vector<Tensor> evaluate(const Module& module, std::span<const Tensor> inputs);

/// The same for a function that names no function of its module.
std::vector<Tensor> evaluate(const Function& function, std::span<const Tensor> inputs);

/// The value of a call whose operands are all constants and whose attributes name no symbol.
Tensor evaluate_constant(const Expr& call);

}  // namespace ferrule::ir
