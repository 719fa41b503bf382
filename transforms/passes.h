// Every pass, in the order that pipeline.cpp runs them. Each expects what the one before it leaves.
#pragma once

#include "ir/expr.h"

namespace ferrule::transforms {

/// Binds every nested call to a variable.
ir::Function to_anf(const ir::Function& function);

/// Moves checks to the top, types every call again under all of them, applies the rules of
/// rewrite_rules.cpp, and removes repeated and unused calls, even gathers that might fail.
ir::Function simplify(const ir::Function& function);

/// Makes each product with a constant matrix read that matrix as packed panels.
ir::Function choose_layouts(const ir::Function& function);

/// Moves what follows from weights alone into `@derive_weights`. Its results become new weights.
ir::Module hoist_constants(const ir::Module& module);

/// Gathers tensor ops into kernels.
ir::Function fuse(const ir::Function& function);

/// Computes the shape of each kernel result on the host, before the kernel and only once.
ir::Function insert_shape_functions(const ir::Function& function);

/// Gives each kernel result storage of its own, and makes the kernel write into it.
ir::Function manifest_alloc(const ir::Function& function);

/// Moves all storage but that of results into one arena, where dead tensors make room for new ones.
ir::Function plan_memory(const ir::Function& function);

}  // namespace ferrule::transforms
