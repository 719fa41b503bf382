#include "transforms/fusion/dataflow.h"

#include <set>

#include "ir/builder.h"

namespace ferrule::transforms::fusion {

using namespace ir;

Dataflow::Dataflow(const Function& function) : facts_(function.facts()) {
  for (const Binding& binding : function.body.bindings) {
    if (binding.value->as<Call>() != nullptr) add(binding.vars[0], binding.value);
  }
  for (Expr result : function.body.results) {
    const Value* value = find(result);
    if (value == nullptr || value->is_result) {
      const Expr copy = Builder(facts_).reshape(result, result->tensor().shape);
      result = make_var("copy", copy->type);
      add(result, copy);
    }
    graph_[ids_.at(result)].is_result = true;
    results_.push_back(result);
  }
}

ValueId Dataflow::add(const Expr& var, const Expr& call) {
  const ValueId id =
      boost::add_vertex(Value{var, call, facts_.simplify(var->tensor().shape)}, graph_);
  for (const Expr& arg : call->as<Call>()->args) {
    if (auto found = ids_.find(arg); found != ids_.end())
      boost::add_edge(found->second, id, graph_);
  }
  ids_.emplace(var, id);
  return id;
}

const Value* Dataflow::find(const Expr& atom) const {
  const auto found = ids_.find(atom);
  return found == ids_.end() ? nullptr : &graph_[found->second];
}

std::vector<ValueId> Dataflow::operands(ValueId id) const {
  const auto [begin, end] = boost::inv_adjacent_vertices(id, graph_);
  return {begin, end};
}

std::vector<ValueId> Dataflow::users(ValueId id) const {
  const auto [begin, end] = boost::adjacent_vertices(id, graph_);
  return {begin, end};
}

std::vector<ValueId> Dataflow::sources(const std::vector<ValueId>& roots) const {
  std::set<ValueId> found;
  for (std::vector<ValueId> pending = roots; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    for (const ValueId operand : operands(id)) {
      if (found.insert(operand).second && !graph_[operand].group) pending.push_back(operand);
    }
  }
  return {found.begin(), found.end()};
}

}  // namespace ferrule::transforms::fusion
