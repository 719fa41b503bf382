#include "transforms/blocks.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace ferrule::transforms {

using namespace ir;

Expr Substitution::operator()(const Expr& atom) const {
  const auto found = values_.find(atom.get());
  return found == values_.end() ? atom : found->second;
}

std::vector<Expr> Substitution::operator()(std::vector<Expr> atoms) const {
  for (Expr& atom : atoms) atom = (*this)(atom);
  return atoms;
}

Expr with_operands(const Expr& call, std::vector<Expr> operands) {
  if (call->as<Call>()->args == operands) return call;
  Node node = *call;
  std::get<Call>(node.form).args = std::move(operands);
  return std::make_shared<const Node>(std::move(node));
}

Function with_body(const Function& function, Block body) {
  return {function.name, function.params, function.result_names, std::move(body)};
}

Block without_dead_code(Block block) {
  std::unordered_set<Expr> live(block.results.begin(), block.results.end());
  std::vector<Binding> kept;
  for (Binding& binding : block.bindings | std::views::reverse) {
    const auto is_live = [&](const Expr& var) { return live.contains(var); };
    if (!binding.vars.empty() && std::ranges::none_of(binding.vars, is_live)) continue;
    for_each_atom(binding.value, [&](const Expr& atom) { live.insert(atom); });
    kept.push_back(std::move(binding));
  }
  std::ranges::reverse(kept);
  return {std::move(kept), std::move(block.results)};
}

}  // namespace ferrule::transforms
