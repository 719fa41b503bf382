// What every CPU schedule stands on: loops whose counters are symbolic indices, and formulas
// evaluated a vector at a time.
//
// A schedule says where it is by giving each index of the kernel's space a value, as a Dim over its
// own counters. Along the vector axis that is `16*v + lane`. Each position that a formula reads is
// simplified after this substitution, and its slope in `lane` picks the instruction: 0 is a scalar
// load, 1 a vector load, and anything else a gather. Divisions that a reshape brought in, or that
// took a task's number apart, mostly cancel on the way.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <unordered_map>

#include "codegen/cpu/schedule.h"
#include "codegen/kernel_builder.h"

namespace ferrule::codegen::cpu {

/// A point of the kernel's space, or one in each lane.
struct Point {
  std::map<ir::Dim, ir::Dim> coordinates = {};
  int lanes = 1;
  Mask mask = {};  ///< The lanes that lie inside the space, if not all do. At least one does.
  std::unordered_map<const ir::FormulaNode*, Value> values = {};  ///< Those known here so far.
};

/// Neighbouring axes that are walked as one.
using Run = std::vector<ir::Loop>;

ir::Dim extent_of(const Run& run);

class Lowering {
 public:
  Lowering(const ExpandedKernel& kernel, const Target& target);

  ScheduledKernel finish(const ir::Dim& tasks, const ir::Dim& cycles);

  KernelBuilder& builder() { return builder_; }
  const ir::SizeFacts& facts() const { return facts_; }
  const Target& target() const { return target_; }

  Value size(const ir::Dim& dim);

  /// A new index for `dim`, which must lie below `extent`. It keeps later expressions small.
  ir::Dim pin(const ir::Dim& dim, const ir::Dim& extent);

  /// The pinned coordinates of `position` in `extents`.
  ir::Index split(const ir::Dim& position, const ir::Shape& extents);

  /// How many vectors cover `extent` elements.
  ir::Dim vectors_in(const ir::Dim& extent) const { return facts_.ceil_div(extent, kLanes); }

  /// `point`, moved to `position` along `run`.
  Point move(Point point, const Run& run, const ir::Dim& position) const;

  /// The longest run at the end of `axes` along which `stores` need no division to find anything.
  Run longest_run(const Run& axes, std::span<const Store> stores) const;

  using Body = std::function<void(const ir::Dim& counter)>;
  void for_each_task(const ir::Dim& tasks, const Body& body);
  void repeat(const ir::Dim& count, const Body& body);
  void when_less(const ir::Dim& a, const ir::Dim& b, const std::function<void()>& body);

  /// Visits at most `count` vectors along `run`, from number `first` on. That one must exist.
  using VectorBody = std::function<void(Point& point, const ir::Dim& vector)>;
  void for_vectors(const Point& point, const Run& run, const ir::Dim& first, const ir::Dim& count,
                   const VectorBody& body);
  void for_all_vectors(const Point& point, const Run& run, const VectorBody& body);

  /// Memory of the thread's own, which begins on a cache line.
  Value scratch(ir::DType dtype, const ir::Dim& elements);

  /// Runs `body` unless this thread last ran it, in this launch, for the same `key`. A kernel may
  /// have one such body.
  void when_changed(const ir::Dim& key, const std::function<void()>& body);

  Value buffer(int id) const { return pointers_[id]; }
  Value offset(Value pointer, const ir::Dim& elements);

  /// Says where a buffer that is no tensor is for now. It must hold whole vectors.
  void place_buffer(int id, Value pointer) { pointers_[id] = pointer; }

  /// A reduction's value must be among those known at `point`.
  Value evaluate(const ir::Formula& formula, Point& point);

  /// Evaluates all of them before it stores any.
  void store(std::span<const Store> stores, Point& point);

 private:
  struct Address {
    ir::Dim base;
    ir::Dim stride;
  };

  ir::Dim bind(Value value, const ir::Dim& extent);
  Value size(const ir::Atom& atom);
  Value floor_div(const ir::Dim& a, const ir::Dim& b);
  bool varies(const ir::Dim& dim) const;
  std::optional<Address> as_strided(const ir::Dim& position) const;

  Value compute(const ir::FormulaNode& node, Point& point);
  Value load(const ir::FormulaNode& node, const Point& point);
  void evaluate_members_under(const ir::FormulaNode& node, Point& point);
  Value choose(const ir::FormulaNode& node, Point& point);
  Value look_up(const ir::FormulaNode& node, Point& point);
  int fault_site(const ir::FormulaNode& lookup);

  const ExpandedKernel& kernel_;
  const Target& target_;
  ir::SizeFacts facts_;
  KernelBuilder builder_;
  ScheduledKernel result_;
  std::vector<Value> pointers_;
  std::unordered_map<int, Value> indices_;
  ir::Dim lane_;
};

}  // namespace ferrule::codegen::cpu
