#pragma once

#include <string>
#include <vector>

#include "codegen/cpu/target.h"
#include "codegen/expand.h"
#include "codegen/kernel_ir.h"

namespace ferrule::codegen::cpu {

/// A kernel's code, and what the VM needs to launch it.
struct ScheduledKernel {
  Block body = {};
  std::vector<ir::Expr> buffers = {};
  std::vector<ir::Dim> sizes = {};  ///< Symbols.
  /// For each index check: words that say where it came from, to follow the VM's own.
  std::vector<std::string> faults = {};
  ir::Dim tasks = 0;
  ir::Dim cycles = 0;  ///< A rough total, from which the VM judges how many threads are worth it.
  ir::Dim scratch_bytes = 0;
};

ScheduledKernel schedule(const ExpandedKernel& kernel, const Target& target);

}  // namespace ferrule::codegen::cpu
