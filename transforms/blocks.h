// Small edits of blocks that several passes make.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/expr.h"

namespace ferrule::transforms {

/// What stands for each variable of an old block in a new one. The rest stand for themselves.
class Substitution {
 public:
  void set(const ir::Expr& var, ir::Expr value) { values_[var.get()] = std::move(value); }

  ir::Expr operator()(const ir::Expr& atom) const;
  std::vector<ir::Expr> operator()(std::vector<ir::Expr> atoms) const;

 private:
  std::unordered_map<const ir::Node*, ir::Expr> values_;
};

/// `call` on other operands of the same types.
ir::Expr with_operands(const ir::Expr& call, std::vector<ir::Expr> operands);

ir::Function with_body(const ir::Function& function, ir::Block body);

/// Keeps the checks, and the bindings that the results need.
ir::Block without_dead_code(ir::Block block);

}  // namespace ferrule::transforms
