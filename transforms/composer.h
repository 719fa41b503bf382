#pragma once

#include <functional>
#include <map>
#include <utility>

#include "ir/expr.h"
#include "ir/formula.h"

namespace ferrule::transforms {

/// Composes the formulas of ops in a kernel. Fusion uses it to see where an op would read, and code
/// generation to get what it computes, so the two cannot disagree.
class Composer {
 public:
  explicit Composer(ir::SizeFacts& facts) : facts_(facts) {}
  virtual ~Composer() = default;

  /// Element `at` of `call`. If `at` goes on with the position of a term, the result is a reduction
  /// with no loops of its own: it runs along the kernel's line.
  ir::Formula compose(const ir::Node& call, const ir::Index& at);

  /// Element `index` of a variable or constant.
  ir::Formula read(const ir::Expr& atom, const ir::Index& index);

 protected:
  /// The call that is computed wherever `var` is read, or null if it is not of that kind.
  virtual const ir::Node* inlined(const ir::Expr& var) const = 0;

  /// Reads anything else.
  virtual ir::Formula read_computed(const ir::Expr& atom, const ir::Index& index) = 0;

  /// The row-major position in `atom` of `index`, less any term's position after it.
  ir::Dim position_in(const ir::Expr& atom, const ir::Index& index) const;

 private:
  ir::SizeFacts& facts_;
  std::map<std::pair<const ir::Node*, ir::Index>, ir::Formula> reads_;
};

}  // namespace ferrule::transforms
