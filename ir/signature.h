// Passing values to where a type is declared: parameters, results, fields and the joins of arms.
#pragma once

#include <span>
#include <vector>

#include "ir/builder.h"

namespace ferrule::ir {

/// The result types of a call of `function` on `args`. Requires of `builder` that they conform.
std::vector<Type> instantiate(const FunctionType& function, std::span<const Type> args,
                              Builder& builder);

/// What remains of `function` once its first parameters are given `args`.
FunctionType apply_partly(const FunctionType& function, std::span<const Type> args,
                          Builder& builder);

/// Whether `actual` conforms to `declared` in `scope` with no check.
bool provably_conforms(const Type& actual, const Type& declared, const Builder& scope);

/// The type of a value that an arm gives, and what is known at the end of that arm.
struct Outcome {
  Type type;
  const Builder* scope;
};

/// The most precise type that `scope` can spell and that every outcome conforms to.
Type join(std::span<const Outcome> outcomes, const Builder& scope);

}  // namespace ferrule::ir
