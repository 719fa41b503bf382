#include "ir/builder.h"
#include "ir/ops/ops.h"
#include "transforms/blocks.h"
#include "transforms/constants.h"
#include "transforms/passes.h"

namespace ferrule::transforms {

using namespace ir;

Function choose_layouts(const Function& function) {
  const Constants constants(function.body);
  Builder builder;
  std::unordered_map<Expr, Expr> packed;
  for (const Binding& binding : function.body.bindings) {
    const Call* product = binding.value->call_of(ops::kMatmul);
    if (product == nullptr || !constants.contains(product->args[1]) ||
        product->args[1]->tensor().rank() != 2) {
      builder.append(binding);
      continue;
    }
    builder.set_span(binding.value->span);
    const Expr& matrix = product->args[1];
    Expr& panels = packed[matrix];
    if (panels == nullptr) {
      const std::string name = matrix->name().empty() ? "packed" : matrix->name() + ".packed";
      panels = builder.bind(builder.call(ops::kPack, {matrix}), name);
    }
    builder.append({binding.vars, builder.call(ops::kMatmulPacked, {product->args[0], panels},
                                               {{"columns", matrix->tensor().shape[1]}})});
  }
  return with_body(function, builder.finish(function.body.results));
}

}  // namespace ferrule::transforms
