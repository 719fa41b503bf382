#include "ir/expr.h"

#include <algorithm>
#include <unordered_set>

namespace ferrule::ir {

const Call* Node::call_of(const OpDef& op) const {
  const auto* call = as<Call>();
  return call != nullptr && call->op == &op ? call : nullptr;
}

const Tensor* Node::literal() const {
  const auto* constant = as<Constant>();
  return constant != nullptr && constant->name.empty() && constant->data ? &*constant->data
                                                                         : nullptr;
}

const std::string& Node::name() const {
  const auto* var = as<Var>();
  return var != nullptr ? var->name : std::get<Constant>(form).name;
}

Expr make_var(std::string name, Type type) {
  return std::make_shared<const Node>(Node{Var{std::move(name)}, std::move(type)});
}

Expr make_literal(Tensor data) {
  Type type{data.type()};
  return std::make_shared<const Node>(Node{Constant{"", std::move(data)}, std::move(type)});
}

Expr make_weight(std::string name, Tensor data) {
  // The text form shows no weight's data, so no type may depend on it.
  TensorType type = data.type();
  type.values.reset();
  return std::make_shared<const Node>(Node{Constant{std::move(name), std::move(data)}, {type}});
}

Expr declare_weight(std::string name, TensorType type) {
  type.values.reset();
  return std::make_shared<const Node>(Node{Constant{std::move(name), {}}, {std::move(type)}});
}

Expr make_check(Condition condition, Span span) {
  return std::make_shared<const Node>(
      Node{Check{std::move(condition)}, {ValuesType{}}, std::move(span)});
}

Expr make_kernel(Kernel kernel, Span span) {
  std::vector<Type> fields;
  if (kernel.destinations.empty()) {
    for (const Expr& result : kernel.body.results) fields.push_back(result->type);
  }
  return std::make_shared<const Node>(
      Node{std::move(kernel), Type::from_fields(std::move(fields)), std::move(span)});
}

void for_each_atom(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  if (expr->is_atom()) {
    visit(expr);
  } else if (const auto* call = expr->as<Call>()) {
    for (const Expr& arg : call->args) for_each_atom(arg, visit);
  } else if (const auto* kernel = expr->as<Kernel>()) {
    for_each_atom(kernel->body, visit);
    for (const Expr& destination : kernel->destinations) visit(destination);
  }
}

void for_each_atom(const Block& block, const std::function<void(const Expr&)>& visit) {
  for (const Binding& binding : block.bindings) for_each_atom(binding.value, visit);
  for (const Expr& result : block.results) for_each_atom(result, visit);
}

SizeFacts Function::facts() const {
  SizeFacts facts;
  for (const Binding& binding : body.bindings) {
    if (const auto* check = binding.value->as<Check>()) facts.assume(check->condition);
  }
  return facts;
}

const Function* Module::find(std::string_view name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::vector<Expr> Module::weights() const {
  std::vector<Expr> weights;
  std::unordered_set<const Node*> seen;
  for (const Function& function : functions) {
    for_each_atom(function.body, [&](const Expr& atom) {
      const bool is_weight = atom->as<Constant>() != nullptr && !atom->name().empty();
      if (is_weight && seen.insert(atom.get()).second) weights.push_back(atom);
    });
  }
  return weights;
}

}  // namespace ferrule::ir
