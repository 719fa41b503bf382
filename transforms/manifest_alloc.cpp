#include <map>

#include "ir/builder.h"
#include "ir/ops/ops.h"
#include "transforms/blocks.h"
#include "transforms/passes.h"

namespace ferrule::transforms {

using namespace ir;

// A kernel's variables keep their identity and become views, so nothing that reads them changes.
Function manifest_alloc(const Function& function) {
  Builder builder;
  std::map<Shape, Expr> shapes;
  for (const Binding& binding : function.body.bindings) {
    const auto* kernel = binding.value->as<Kernel>();
    if (kernel == nullptr) {
      if (const Call* shape = binding.value->call_of(ops::kShape)) {
        shapes.emplace(std::get<Shape>(shape->attributes.at("dims")), binding.vars[0]);
      }
      builder.append(binding);
      continue;
    }
    for (const Expr& var : binding.vars) {
      const TensorType type = simplify(var->type, builder.facts()).tensor();
      const Expr storage = builder.bind(
          builder.call(ops::kAllocStorage, {}, {{"bytes", type.byte_count()}}), "storage");
      builder.append({{var},
                      builder.call(ops::kView, {storage, shapes.at(type.shape)},
                                   {{"offset", Dim(0)}, {"dtype", type.dtype}})});
    }
    builder.append(
        {{}, make_kernel({kernel->space, kernel->body, binding.vars}, binding.value->span)});
  }
  return with_body(function, builder.finish(function.body.results));
}

}  // namespace ferrule::transforms
