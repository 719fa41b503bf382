#include <set>

#include "ir/builder.h"
#include "ir/ops/ops.h"
#include "transforms/blocks.h"
#include "transforms/passes.h"

namespace ferrule::transforms {

using namespace ir;

// Every size follows from the parameters' symbols, so an op's type rule has already said what its
// shape function is.
Function insert_shape_functions(const Function& function) {
  Builder builder;
  std::set<Shape> computed;
  for (const Binding& binding : function.body.bindings) {
    for (const Expr& var : binding.vars) {
      const Shape shape = builder.facts().simplify(var->tensor().shape);
      if (computed.insert(shape).second) {
        builder.bind(builder.call(ops::kShape, {}, {{"dims", shape}}), "shape");
      }
    }
    builder.append(binding);
  }
  return with_body(function, builder.finish(function.body.results));
}

}  // namespace ferrule::transforms
