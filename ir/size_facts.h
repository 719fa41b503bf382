// What is known about sizes at one point of a program, and what follows from it.
//
// Every answer is sound and none is complete: a proof that fails means "cannot tell".
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/dim.h"

namespace ferrule::ir {

/// No size symbol exceeds this; the VM refuses an input that would make one.
inline constexpr int64_t kMaxSize = int64_t{1} << 48;

/// Both ends are included. The extremes of int64_t stand for the infinities.
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();
};

enum class Relation : uint8_t { kEqual, kLessEqual, kBroadcastable };

struct Condition {
  Relation relation;
  Dim lhs;
  Dim rhs;

  std::string str() const;
  friend bool operator==(const Condition&, const Condition&) = default;
};

bool holds(Relation relation, int64_t lhs, int64_t rhs);

class SizeFacts {
 public:
  /// A fresh loop variable that runs from 0 up to `extent`. Ids count from 0.
  Dim new_index(const Dim& extent);

  /// Takes `condition` as true from here on.
  void assume(const Condition& condition);

  /// The simplest condition that is equivalent to this one here, or nothing if it is proved.
  std::optional<Condition> residual(const Condition& condition) const;
  bool refutes(const Condition& condition) const;

  bool provably_equal(const Dim& a, const Dim& b) const;
  bool provably_less_equal(const Dim& a, const Dim& b) const;
  bool may_be_one(const Dim& dim) const;
  Interval interval(const Dim& dim) const;

  Dim simplify(const Dim& dim) const { return substitute(dim, {}); }
  Shape simplify(const Shape& dims) const;

  /// Replaces variables, all at once, and simplifies.
  Dim substitute(const Dim& dim, const std::map<Dim, Dim>& replacements) const;

  // These build compound atoms, or something simpler where the facts allow.
  Dim combine(AtomKind kind, const Dim& a, const Dim& b) const;
  Dim min(const Dim& a, const Dim& b) const;
  Dim max(const Dim& a, const Dim& b) const;
  Dim broadcast(const Dim& a, const Dim& b) const;
  Dim floor_div(const Dim& a, const Dim& b) const;
  Dim ceil_div(const Dim& a, const Dim& b) const { return floor_div(a + b - 1, b); }
  Dim mod(const Dim& a, const Dim& b) const { return a - b * floor_div(a, b); }

 private:
  Interval interval(const Atom& atom) const;
  bool prove_nonnegative(const Dim& dim, int& fuel) const;
  bool prove_by_bounding(const Dim& dim, const Dim& atom, int& fuel) const;
  bool is_assumed(const Condition& condition) const;
  bool was_broadcast_into(const Dim& part, const Dim& whole) const;
  bool is_remainder(const Dim& dim, const Dim& divisor) const;
  Dim extreme(AtomKind kind, const Dim& a, const Dim& b) const;
  Dim floor_div_by_constant(const Dim& a, int64_t divisor) const;
  void assume_nonnegative(const Dim& dim);
  bool eliminate(const Dim& symbol, const Dim& value);

  std::map<std::string, Interval> ranges_;
  std::map<Dim, Dim> eliminated_;  ///< Symbols known to equal something else.
  std::vector<Dim> nonnegative_;   ///< What neither of the above can hold.
  std::vector<Condition> assumed_;
  std::vector<Dim> index_extents_;
};

}  // namespace ferrule::ir
