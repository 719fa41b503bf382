// From a module to the bytes of a .fvm file.
#pragma once

#include <string_view>

#include "ir/expr.h"
#include "vm/memory.h"

namespace ferrule::codegen {

/// Compiles a module in source form for `target`, which is "cpu" for this machine or "cpu:" and
/// the name of an instruction set. Throws ProgramError for a wrong module or an unknown target.
/// Tests may name a pass to leave out.
vm::Pages compile(const ir::Module& module, std::string_view target,
                  std::string_view skipped_pass = {});

}  // namespace ferrule::codegen
