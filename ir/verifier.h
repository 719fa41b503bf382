#pragma once

#include <cstdint>

#include "ir/expr.h"

namespace ferrule::ir {

/// How far down the pipeline a module is. Each form keeps the promises of the one before it.
enum class Form : uint8_t {
  kAny,        ///< Well scoped and well typed, with every needed size check present.
  kSource,     ///< Only tensor ops and checks, as a front end makes them. (Not kept after kAnf.)
  kAnf,        ///< Every operand and result is a variable or a constant.
  kFused,      ///< Tensor ops stand only in kernels, which compute each result separately.
  kShaped,     ///< The shape dialect may appear.
  kAllocated,  ///< The memory dialect may appear, and every kernel writes into given tensors.
};

/// Throws ProgramError, naming the function and the place, unless `module` is in `form`.
void verify(const Module& module, Form form);

}  // namespace ferrule::ir
