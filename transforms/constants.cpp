#include "transforms/constants.h"

#include "ir/ops/ops.h"

namespace ferrule::transforms {

using namespace ir;

Constants::Constants(const Block& block) {
  for (const Binding& binding : block.bindings) {
    if (binding.value->as<Call>() != nullptr && is_worth_storing(*binding.value)) {
      vars_.insert(binding.vars[0]);
    }
  }
}

bool Constants::is_worth_storing(const Node& call) const {
  const Call& op = *call.as<Call>();
  bool closed = true;
  for_each_dim(op.attributes, [&](const Dim& dim) { closed = closed && dim.constant(); });
  int64_t elements_read = 0;
  for (const Expr& arg : op.args) {
    if (!contains(arg)) return false;
    elements_read += arg->tensor().element_count().offset();
  }
  return closed &&
         (op.op == &ops::kPack || call.tensor().element_count().offset() <= elements_read);
}

}  // namespace ferrule::transforms
