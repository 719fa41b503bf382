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
        if (atom->as<Var>() != nullptr && constants.contains(atom)) atom = weight_for(atom);
      }
      return atoms;
    };
    Block body;
    for (Binding binding : function.body.bindings) {
      const auto* call = binding.value->as<Call>();
      if (call != nullptr && constants.contains(binding.vars[0])) {
        derivation_.body.bindings.push_back(std::move(binding));
        continue;
      }
      if (call != nullptr) binding.value = with_operands(binding.value, as_weights(call->args));
      body.bindings.push_back(std::move(binding));
    }
    body.results = as_weights(function.body.results);
    return with_body(function, std::move(body));
  }

  const Function& derivation() const { return derivation_; }

 private:
  Expr weight_for(const Expr& var) {
    Expr& weight = weights_[var];
    if (weight != nullptr) return weight;
    std::string name = var->name();
    while (name.empty() || !names_.insert(name).second) {
      name = fmt::format("{}.{}", var->name(), ++renamed_);
    }
    derivation_.result_names.push_back(name);
    derivation_.body.results.push_back(var);
    return weight = declare_weight(name, var->tensor());
  }

  Function derivation_{std::string(kWeightsFunction), {}, {}, {}};
  std::unordered_map<Expr, Expr> weights_;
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
  if (!hoister.derivation().body.results.empty()) result.functions.push_back(hoister.derivation());
  return result;
}

}  // namespace ferrule::transforms
