// A local function becomes one of the module's, with what it captured as its first parameters: the
// sizes in one shape, then the variables. A call of it passes them directly, so a loop allocates
// nothing. Only where it is used as a value is a closure made.
//
//     %f = fn(%y: f32[n]) { return add(%x, %y) }        %sizes = shape(dims=[n])
//     %z = %f(%w)                                 =>    %z = @main.f(%sizes, %x, %w)
#include <algorithm>
#include <unordered_set>

#include "ir/ops/ops.h"
#include "transforms/blocks.h"
#include "transforms/passes.h"

namespace ferrule::transforms {
namespace {

using namespace ir;

// The variables that `region` reads from outside, in order of first use.
std::vector<Expr> free_variables(const Region& region) {
  std::unordered_set<Expr> seen(region.params.begin(), region.params.end());
  for_each_binding(region.body, [&](const Binding& binding) {
    seen.insert(binding.vars.begin(), binding.vars.end());
    for (const Region& inner : binding.value->regions())
      seen.insert(inner.params.begin(), inner.params.end());
  });
  std::vector<Expr> free;
  for_each_atom(region.body, [&](const Expr& atom) {
    if (atom->as<Var>() != nullptr && seen.insert(atom).second) free.push_back(atom);
  });
  return free;
}

// Those of `checks` that bear on `symbols`, directly or through each other. Adds their symbols.
std::vector<Binding> relevant_checks(const std::vector<Binding>& checks, Symbols& symbols) {
  std::vector<Binding> relevant;
  for (size_t known = 0; known != symbols.size();) {
    known = symbols.size();
    relevant.clear();
    for (const Binding& check : checks) {
      Symbols own;
      collect_symbols(check, own);
      if (std::ranges::none_of(own, [&](const auto& name) { return symbols.contains(name); }))
        continue;
      symbols.merge(own);
      relevant.push_back(check);
    }
  }
  return relevant;
}

class Lifter {
 public:
  explicit Lifter(const Module& module) {
    for (const Function& function : module.functions) names_.insert(function.name);
    for (const Function& function : module.functions) {
      host_ = function.name;
      lift_from(function);
    }
  }

  std::vector<Function> functions() && { return std::move(functions_); }

 private:
  // A local function's global, then what it captured: the operands of its closure.
  using Lifted = std::vector<Expr>;

  void lift_from(const Function& function) {
    const size_t position = functions_.size();
    functions_.emplace_back();
    Builder builder = enter(Builder(), function.params);
    Block body = without_dead_code(lift_in(function.body, builder, {}));
    functions_[position] = with_body(function, std::move(body));
  }

  Block lift_in(const Block& block, Builder& builder, std::vector<Binding> checks) {
    for (const Binding& binding : block.bindings) {
      const Call* apply = binding.value->call_of(ops::kApply);
      if (binding.value->as<Lambda>() != nullptr) {
        lift(binding, builder, checks);
      } else if (apply != nullptr && lifted_.contains(apply->args[0])) {
        std::vector<Expr> operands = lifted_.at(apply->args[0]);
        operands.insert(operands.end(), apply->args.begin() + 1, apply->args.end());
        builder.append({binding.vars, with_operands(binding.value, std::move(operands))});
      } else {
        if (binding.value->as<Check>() != nullptr) checks.push_back(binding);
        builder.append({binding.vars, rebuild_regions(binding.value, builder,
                                                      [&](const Block& arm, Builder& inner) {
                                                        return lift_in(arm, inner, checks);
                                                      })});
      }
    }
    return builder.finish(block.results);
  }

  void lift(const Binding& binding, Builder& builder, const std::vector<Binding>& checks) {
    const Expr& self = binding.vars[0];
    const Region& region = binding.value->as<Lambda>()->region;
    std::vector<Expr> siblings = {self};
    std::vector<Expr> captured;
    for (const Expr& var : free_variables(region)) {
      if (var == self) continue;
      const auto sibling = lifted_.find(var);
      if (sibling != lifted_.end()) siblings.push_back(var);
      const auto needs = sibling != lifted_.end()
                             ? std::span<const Expr>(sibling->second).subspan(1)
                             : std::span(&var, 1);
      for (const Expr& need : needs) {
        if (std::ranges::count(captured, need) == 0) captured.push_back(need);
      }
    }

    Symbols symbols;
    collect_symbols(binding, symbols);
    for (const Expr& var : captured) collect_symbols(var->type, symbols);
    std::erase_if(symbols, [&](const std::string& name) { return !builder.is_bound(name); });
    // Its body was typed under these, so it repeats them.
    Block body{relevant_checks(checks, symbols), region.body.results};
    if (!symbols.empty()) {
      Shape sizes;
      for (const std::string& name : symbols) sizes.push_back(Dim::symbol(name));
      const Expr var = make_var("sizes", {ShapeType{sizes}});
      builder.append({{var}, Builder().call(ops::kShape, {}, {{"dims", sizes}})});
      captured.insert(captured.begin(), var);
    }

    Function function{
        fresh_name(self->name()), captured, {}, {}, self->type.as<FunctionType>()->results};
    function.params.insert(function.params.end(), region.params.begin(), region.params.end());
    for (size_t i = 0; i < region.body.results.size(); ++i)
      function.result_names.push_back(fmt::format("output{}", i));
    captured.insert(captured.begin(), make_global(function.name, function.type()));
    lifted_.emplace(self, captured);

    builder.append(closure_of(self));
    for (const Expr& sibling : siblings) body.bindings.push_back(closure_of(sibling));
    body.bindings.insert(body.bindings.end(), region.body.bindings.begin(),
                         region.body.bindings.end());
    lift_from(with_body(function, std::move(body)));
  }

  // Dead code unless `var` is used as a value.
  Binding closure_of(const Expr& var) const {
    return {
        {var},
        std::make_shared<const Node>(Node{Call{&ops::kClosure, lifted_.at(var), {}}, var->type})};
  }

  std::string fresh_name(const std::string& local) {
    std::string name = fmt::format("{}.{}", host_, local);
    while (!names_.insert(name).second)
      name = fmt::format("{}.{}.{}", host_, local, names_.size() + retries_++);
    return name;
  }

  std::vector<Function> functions_;
  std::unordered_map<Expr, Lifted> lifted_;
  std::set<std::string> names_;
  std::string host_;
  size_t retries_ = 0;
};

}  // namespace

Module lift_lambdas(const Module& module) {
  return with_functions(module, Lifter(module).functions());
}

}  // namespace ferrule::transforms
