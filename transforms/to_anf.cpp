#include "ir/op.h"
#include "transforms/blocks.h"
#include "transforms/passes.h"

namespace ferrule::transforms {
namespace {

using namespace ir;

class Flattener {
 public:
  Block flatten(const Block& block) {
    for (const Binding& binding : block.bindings) {
      const bool is_call = binding.value->as<Call>() != nullptr;
      const Expr value = is_call ? with_atoms(binding.value) : binding.value;
      bindings_.push_back({binding.vars, value});
    }
    std::vector<Expr> results = atoms(block.results);
    return {std::move(bindings_), std::move(results)};
  }

 private:
  Expr with_atoms(const Expr& call) { return with_operands(call, atoms(call->as<Call>()->args)); }

  std::vector<Expr> atoms(std::vector<Expr> exprs) {
    for (Expr& expr : exprs) {
      if (expr->is_atom()) continue;
      Expr& var = vars_[expr.get()];
      if (var == nullptr) {
        const Expr value = with_atoms(expr);
        var = make_var(std::string(value->as<Call>()->op->name), value->type);
        bindings_.push_back({{var}, value});
      }
      expr = var;
    }
    return exprs;
  }

  std::vector<Binding> bindings_;
  std::unordered_map<const Node*, Expr> vars_;  // A call that is shared is bound once.
};

}  // namespace

Function to_anf(const Function& function) {
  return with_body(function, Flattener().flatten(function.body));
}

}  // namespace ferrule::transforms
