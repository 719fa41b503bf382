#include <set>

#include "ir/builder.h"
#include "ir/ops/ops.h"
#include "transforms/passes.h"
#include "transforms/segments.h"

namespace ferrule::transforms {

using namespace ir;

// Within a segment every size follows from symbols, so an op's type rule has already said what its
// shape function is. What depends on data became a symbol earlier, at a `read_sizes` or a built-in.
Function insert_shape_functions(const Function& function) {
  return rewrite_segments(function, [](const Segment& segment) {
    Builder builder;
    std::set<Shape> computed;
    for (const Binding& binding : segment.bindings) {
      for (size_t i = 0; binding.value->as<Kernel>() != nullptr && i < binding.vars.size(); ++i) {
        const Shape shape = segment.facts.simplify(binding.vars[i]->tensor().shape);
        if (computed.insert(shape).second)
          builder.bind(builder.call(ops::kShape, {}, {{"dims", shape}}), "shape");
      }
      builder.append(binding);
    }
    return builder.finish({}).bindings;
  });
}

}  // namespace ferrule::transforms
