#include "transforms/blocks.h"
#include "transforms/passes.h"

namespace ferrule::transforms {
namespace {

using namespace ir;

class Flattener {
 public:
  Block flatten(const Block& block) {
    for (const Binding& binding : block.bindings) {
      const Expr value = map_regions(with_atoms(binding.value), [](const Region& region) {
        return Region{region.params, Flattener().flatten(region.body)};
      });
      bindings_.push_back({binding.vars, value});
    }
    std::vector<Expr> results = block.results;
    for (Expr& result : results) result = atom_for(result);
    return {std::move(bindings_), std::move(results)};
  }

 private:
  Expr with_atoms(const Expr& value) {
    return map_own_atoms(value, [&](const Expr& operand) { return atom_for(operand); });
  }

  Expr atom_for(const Expr& expr) {
    if (expr->is_atom()) return expr;
    Expr& var = vars_[expr.get()];
    if (var == nullptr) {
      const Expr value = with_atoms(expr);
      var = make_var(std::string(value->as<Call>()->op->name), value->type);
      bindings_.push_back({{var}, value});
    }
    return var;
  }

  std::vector<Binding> bindings_;
  std::unordered_map<const Node*, Expr> vars_;  // A call that is shared is bound once.
};

}  // namespace

Function to_anf(const Function& function) {
  return with_body(function, Flattener().flatten(function.body));
}

}  // namespace ferrule::transforms
