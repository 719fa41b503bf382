#pragma once

#include <unordered_set>

#include "ir/expr.h"

namespace ferrule::transforms {

/// The values of a block in ANF that are worth computing at compile time: those that follow from
/// constants alone, unless they are mostly repetition, which is cheaper made again than loaded.
class Constants {
 public:
  explicit Constants(const ir::Block& block);

  bool contains(const ir::Expr& atom) const {
    return atom->as<ir::Constant>() != nullptr || vars_.contains(atom);
  }

 private:
  bool is_worth_storing(const ir::Node& call) const;

  std::unordered_set<ir::Expr> vars_;
};

}  // namespace ferrule::transforms
