// Matching inputs against a function's signature, and saying what is wrong in the user's terms.
#pragma once

#include <cstdint>
#include <span>

#include "vm/error.h"
#include "vm/format_generated.h"
#include "vm/tensor.h"

namespace ferrule::vm {

/// Checks each input's dtype, rank and sizes, and sets the value of each of the function's symbols.
void bind_inputs(const format::Function& function, std::span<const Tensor> inputs,
                 std::span<int64_t> symbols);

/// The error for a failed check: what was required, and which inputs gave which sizes.
Error check_failure(const format::Function& function, const format::CheckSite& check,
                    std::span<const int64_t> symbols);

}  // namespace ferrule::vm
