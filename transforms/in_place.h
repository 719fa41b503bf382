#pragma once

#include <vector>

#include "ir/expr.h"

namespace ferrule::transforms {

/// For each result of `kernel`, the variables from outside that it may be written over: those of
/// its size that each point reads only at the position that it then writes.
std::vector<std::vector<ir::Expr>> overwritable_operands(const ir::Kernel& kernel,
                                                         const ir::SizeFacts& facts);

}  // namespace ferrule::transforms
