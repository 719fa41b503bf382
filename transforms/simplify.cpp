// One forward walk: a call's operands are already as simple as they will get when it is reached.
#include "ir/printer.h"
#include "transforms/blocks.h"
#include "transforms/passes.h"
#include "transforms/rewrite_rules.h"

namespace ferrule::transforms {
namespace {

using namespace ir;

// Equal for two calls exactly when they apply one op to the same operands and attributes.
std::string identity_of(const Call& call) {
  std::string key = fmt::format("{} {}", call.op->name, print(call.attributes));
  for (const Expr& arg : call.args) {
    key += ' ';
    key += arg->literal() != nullptr ? print(*arg->literal()) : fmt::to_string(fmt::ptr(arg.get()));
  }
  return key;
}

class Simplifier {
 public:
  Block simplify(const Block& block) {
    // Sizes are all known on entry, so a check can fail before any work is done, and every call can
    // rely on every check.
    for (const Binding& binding : block.bindings) {
      const auto* check = binding.value->as<Check>();
      if (check != nullptr) at(binding, [&] { builder_.require(check->condition); });
    }
    for (const Binding& binding : block.bindings) {
      if (const auto* call = binding.value->as<Call>()) {
        const Expr& var = binding.vars[0];
        at(binding, [&] { substitution_.set(var, emit(*call, var->name())); });
      }
    }
    return builder_.finish(substitution_(block.results));
  }

 private:
  void at(const Binding& binding, const std::function<void()>& build) {
    builder_.set_span(binding.value->span);
    try {
      build();
    } catch (const ProgramError& error) {
      throw error.at(binding.value->span.text());
    }
  }

  // An atom that holds the value of `original`.
  Expr emit(const Call& original, const std::string& name) {
    std::vector<Expr> args = substitution_(original.args);
    for (Expr& arg : args) {
      if (const auto* nested = arg->as<Call>()) arg = emit(*nested, std::string(nested->op->name));
    }
    Attributes attributes = original.attributes;
    for_each_dim(attributes, [&](Dim& dim) { dim = builder_.facts().simplify(dim); });
    const Expr call = builder_.call(*original.op, std::move(args), std::move(attributes));

    if (const Expr simpler = rewrite(call)) {
      return simpler->is_atom() ? simpler : emit(*simpler->as<Call>(), name);
    }
    Expr& var = emitted_[identity_of(*call->as<Call>())];
    if (var == nullptr) {
      var = builder_.bind(call, name);
      definitions_.emplace(var, call);
    }
    return var;
  }

  Expr rewrite(const Expr& call) {
    const Site site{call, OpArgs(*call->as<Call>(), builder_.facts()), builder_, definitions_};
    for (const Rule& rule : rewrite_rules()) {
      if (rule.op != nullptr && rule.op != &site.args.op()) continue;
      if (Expr simpler = rule.apply(site)) return simpler;
    }
    return nullptr;
  }

  Builder builder_;
  Substitution substitution_;
  std::unordered_map<std::string, Expr> emitted_;
  std::unordered_map<Expr, Expr> definitions_;
};

}  // namespace

Function simplify(const Function& function) {
  const Block live = without_dead_code(function.body);
  return with_body(function, without_dead_code(Simplifier().simplify(live)));
}

}  // namespace ferrule::transforms
