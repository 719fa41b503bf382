#pragma once

#include "codegen/cpu/target.h"
#include "codegen/kernel_builder.h"

namespace ferrule::codegen::cpu {

/// `op` on `operands`. For f32, `exp`, `log`, `erf` and `tanh` become straight-line arithmetic that
/// is good to a few units in the last place and right on NaN, infinities and subnormals. Other
/// transcendentals are left to the C library.
Value apply_math(KernelBuilder& builder, const Target& target, ir::ScalarOp op,
                 std::vector<Value> operands);

}  // namespace ferrule::codegen::cpu
