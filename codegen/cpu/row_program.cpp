#include "codegen/cpu/row_program.h"

#include <algorithm>

namespace ferrule::codegen::cpu {
namespace {

using namespace ir;
using enum ScalarOp;
using Kind = FormulaNode::Kind;

// Saving a value costs a store and a load.
constexpr int kSaveCost = 3;

// A lane that may add more floats than this adds them in f64: the error grows with their number.
constexpr int64_t kMaxNarrowSum = 256;

}  // namespace

// A partial result in each lane.
class RowProgram::Accumulator {
 public:
  Accumulator(KernelBuilder& builder, const FormulaNode& reduction, int lanes, bool is_long)
      : b_(builder),
        op_(reduction.op),
        result_(reduction.dtype),
        dtype_(is_long && op_ == kAdd && is_float(result_) ? DType::kF64 : result_),
        lanes_(lanes),
        total_(start()) {
    if (is_float(dtype_) && (op_ == kMax || op_ == kMin)) nan_ = start();
  }

  void add(Value term, const Mask& mask) const {
    term = b_.cast(term, dtype_);
    if (mask) term = b_.select(*mask, term, b_.literal(identity(op_, dtype_)));
    const Value total = b_.load(total_, lanes_);
    if (!nan_) return b_.store(total_, b_.apply(op_, {total, term}));
    // An extreme that passes NaN on is slow to wait for, so NaN travels beside it.
    const Value better = op_ == kMax ? b_.apply(kLt, {total, term}) : b_.apply(kLt, {term, total});
    b_.store(total_, b_.select(better, term, total));
    b_.store(*nan_, b_.select(b_.apply(kIsNan, {term}), term, b_.load(*nan_, lanes_)));
  }

  Value finish(bool across_lanes) const {
    Value total = b_.load(total_, lanes_);
    if (nan_) total = b_.apply(op_, {total, b_.load(*nan_, lanes_)});
    return b_.cast(across_lanes ? b_.fold_lanes(op_, total) : total, result_);
  }

 private:
  Value start() const {
    const Value variable = b_.stack(dtype_, lanes_);
    b_.store(variable, b_.spread(b_.literal(identity(op_, dtype_)), lanes_));
    return variable;
  }

  KernelBuilder& b_;
  ScalarOp op_;
  DType result_;
  DType dtype_;
  int lanes_;
  Value total_;
  std::optional<Value> nan_;
};

RowProgram::RowProgram(Lowering& lowering, Run outer, Run inner, const std::vector<Store>& stores)
    : lowering_(lowering), outer_(std::move(outer)), inner_(std::move(inner)) {
  std::vector<Store> line_stores;
  for (const Store& store : stores) {
    find_traits(store.value);
    if (varies(store.position)) {
      line_stores.push_back(store);
      passes_.resize(std::max(passes_.size(), traits_.at(store.value).ready + 1));
    } else {
      row_stores_.push_back(store);
    }
  }
  // All in the last pass, so that one may overwrite a row that the others read.
  if (!line_stores.empty()) passes_.back().stores = std::move(line_stores);

  for (size_t pass = 0; pass < passes_.size(); ++pass) {
    for (const Formula& reduction : passes_[pass].reductions) plan_use(reduction->args[0], pass);
    for (const Store& store : passes_[pass].stores) plan_use(store.value, pass);
  }
}

bool RowProgram::varies(const Dim& dim) const {
  const auto is_used = [&](const Loop& loop) { return dim.contains(loop.index); };
  return std::ranges::any_of(outer_, is_used) || std::ranges::any_of(inner_, is_used);
}

void RowProgram::find_traits(const Formula& root) {
  formula::for_each_node(root, [&](const Formula& node) {
    if (traits_.contains(node)) return;
    Traits traits{.varies = varies(node->dim)};
    for (const Formula& arg : node->args) {
      traits.ready = std::max(traits.ready, traits_.at(arg).ready);
      traits.varies = traits.varies || traits_.at(arg).varies;
    }
    if (node->kind == Kind::kReduce) {
      passes_.resize(std::max(passes_.size(), traits.ready + 1));
      passes_[traits.ready].reductions.push_back(node);
      traits = {.ready = traits.ready + 1};
    }
    traits_.emplace(node, traits);
  });
}

// What lies under a choice or a look-up is not computed everywhere, so it is never saved.
void RowProgram::plan_use(const Formula& node, size_t pass) {
  if (!traits_.at(node).varies) return;
  const auto [latest, is_new] = latest_pass_.emplace(node, pass);
  if (!is_new && std::exchange(latest->second, pass) == pass) return;
  const size_t first = first_pass_.emplace(node, pass).first->second;

  if (first != pass && !saved_.contains(node) && cost_to_redo(node, kSaveCost) > kSaveCost) {
    const Dim steps = extent_of(outer_) * lowering_.vectors_in(extent_of(inner_));
    saved_.emplace(node, lowering_.scratch(node->dtype, steps * kLanes));
    passes_[first].saves.push_back(node);
  }
  if (first != pass && saved_.contains(node)) {
    passes_[pass].restores.push_back(node);
  } else if (node->kind == Kind::kApply) {
    for (const Formula& arg : node->args) plan_use(arg, pass);
  }
}

// Stops counting once it is past `limit`.
int RowProgram::cost_to_redo(const Formula& node, int limit) const {
  if (!traits_.at(node).varies) return 0;
  if (node->args.empty() || saved_.contains(node)) return 1;
  int cost = node->kind == Kind::kApply ? info(node->op).cost : limit + 1;
  for (const Formula& arg : node->args) {
    if (cost <= limit) cost += cost_to_redo(arg, limit - cost);
  }
  return cost;
}

void RowProgram::emit(Point& row) {
  for (const Pass& pass : passes_) emit(pass, row);
  lowering_.store(row_stores_, row);
}

void RowProgram::emit(const Pass& pass, Point& row) {
  KernelBuilder& b = lowering_.builder();
  const bool along_line = extent_of(inner_) != 1;
  const int lanes = along_line ? kLanes : row.lanes;
  const Dim steps = extent_of(outer_) * lowering_.vectors_in(extent_of(inner_));
  const bool is_long = !lowering_.facts().provably_less_equal(steps, kMaxNarrowSum);
  std::vector<Accumulator> totals;
  totals.reserve(pass.reductions.size());
  for (const Formula& reduction : pass.reductions)
    totals.emplace_back(b, *reduction, lanes, is_long);

  walk(row, [&](Point& point, const Dim& step) {
    const auto slot = [&](const Formula& node) {
      return lowering_.offset(saved_.at(node), step * kLanes);
    };
    for (const Formula& node : pass.restores) point.values[node.get()] = b.load(slot(node), lanes);
    for (size_t i = 0; i < totals.size(); ++i) {
      const Value term = lowering_.evaluate(pass.reductions[i]->args[0], point);
      totals[i].add(term, along_line ? point.mask : std::nullopt);
    }
    for (const Formula& node : pass.saves) {
      const Value value = b.spread(lowering_.evaluate(node, point), lanes);
      b.store(slot(node), value);
    }
    lowering_.store(pass.stores, point);
  });
  for (size_t i = 0; i < totals.size(); ++i) {
    row.values[pass.reductions[i].get()] = totals[i].finish(along_line);
  }
}

void RowProgram::walk(const Point& row, const std::function<void(Point&, const Dim&)>& body) {
  const Dim vectors = lowering_.vectors_in(extent_of(inner_));
  lowering_.repeat(extent_of(outer_), [&](const Dim& position) {
    lowering_.for_all_vectors(
        lowering_.move(row, outer_, position), inner_,
        [&](Point& point, const Dim& vector) { body(point, position * vectors + vector); });
  });
}

}  // namespace ferrule::codegen::cpu
