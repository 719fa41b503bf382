#pragma once

#include "codegen/program_writer.h"
#include "ir/expr.h"

namespace ferrule::codegen {

/// Adds `function`, in which memory is explicit, to `program`, with its kernels and weights.
void emit_function(const ir::Function& function, ProgramWriter& program);

}  // namespace ferrule::codegen
