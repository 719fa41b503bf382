#include <set>

#include "transforms/blocks.h"
#include "transforms/constants.h"
#include "transforms/passes.h"

namespace ferrule::transforms {
namespace {

using namespace ir;

class Hoister {
 public:
  explicit Hoister(const Module& module) {
    for (const Expr& weight : module.weights()) names_.insert(weight->name());
  }

  Function hoist_from(const Function& function) {
    const Constants constants(function.body);
    const auto as_weights = [&](std::vector<Expr> atoms) {
      for (Expr& atom : atoms) {
        if (atom->as<Var>() != nullptr && constants.is_worth_storing(atom)) atom = weight_for(atom);
      }
      return atoms;
    };
    Block body;
    for (Binding binding : function.body.bindings) {
      const auto* call = binding.value->as<Call>();
      if (call != nullptr && constants.contains(binding.vars[0])) derivation_.push_back(binding);
      if (call != nullptr) binding.value = with_operands(binding.value, as_weights(call->args));
      body.bindings.push_back(std::move(binding));
    }
    body.results = as_weights(function.body.results);
    return with_body(function, without_dead_code(std::move(body)));
  }

  /// Computes the new weights that `module` uses.
  Function derivation_for(const Module& module) const {
    Function function{std::string(kWeightsFunction), {}, {}, {derivation_, {}}};
    for (const Expr& weight : module.weights()) {
      if (!sources_.contains(weight)) continue;
      function.result_names.push_back(weight->name());
      function.body.results.push_back(sources_.at(weight));
    }
    return with_body(function, without_dead_code(function.body));
  }

 private:
  Expr weight_for(const Expr& var) {
    Expr& weight = weights_[var];
    if (weight != nullptr) return weight;
    std::string name = var->name();
    while (name.empty() || !names_.insert(name).second) {
      name = fmt::format("{}.{}", var->name(), ++renamed_);
    }
    weight = declare_weight(name, var->tensor());
    sources_.emplace(weight, var);
    return weight;
  }

  std::vector<Binding> derivation_;
  std::unordered_map<Expr, Expr> weights_;
  std::unordered_map<Expr, Expr> sources_;  // The other way round.
  std::set<std::string> names_;
  int renamed_ = 0;
};

}  // namespace

Module hoist_constants(const Module& module) {
  if (module.find(kWeightsFunction) != nullptr) {
    throw ProgramError("the name @{} is reserved", kWeightsFunction);
  }
  Hoister hoister(module);
  Module result{{}, module.metadata};
  for (const Function& function : module.functions) {
    result.functions.push_back(hoister.hoist_from(function));
  }
  Function derivation = hoister.derivation_for(result);
  if (!derivation.body.results.empty()) result.functions.push_back(std::move(derivation));
  return result;
}

}  // namespace ferrule::transforms
