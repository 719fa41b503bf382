// Sizes, loops and memory. lowering_formulas.cpp has the rest of the class.
#include "codegen/cpu/lowering.h"

#include <algorithm>

#include "ir/indexing.h"
#include "vm/memory.h"

namespace ferrule::codegen::cpu {
namespace {

using namespace ir;
using enum ScalarOp;

Shape extents_of(const Run& run) {
  Shape extents;
  for (const Loop& loop : run) extents.push_back(loop.extent);
  return extents;
}

}  // namespace

Dim extent_of(const Run& run) { return product(extents_of(run)); }

Lowering::Lowering(const ExpandedKernel& kernel, const Target& target)
    : kernel_(kernel), target_(target), facts_(kernel.facts), pointers_(kernel.buffers.size()) {
  lane_ = bind(builder_.lane(DType::kI64, kLanes), kLanes);
  for (size_t id = 0; id < kernel.buffers.size(); ++id) {
    const Buffer& buffer = kernel.buffers[id];
    if (buffer.tensor == nullptr) continue;
    pointers_[id] = builder_.argument(Op::kBuffer, {.dtype = buffer.dtype, .pointer = true},
                                      static_cast<int>(result_.buffers.size()));
    result_.buffers.push_back(buffer.tensor);
  }
}

ScheduledKernel Lowering::finish(const Dim& tasks, const Dim& cycles) {
  result_.body = builder_.finish();
  result_.tasks = tasks;
  result_.cycles = cycles;
  return std::move(result_);
}

Dim Lowering::bind(Value value, const Dim& extent) {
  Dim index = facts_.new_index(extent);
  indices_.emplace(index.atom()->id, value);
  return index;
}

Value Lowering::size(const Dim& dim) {
  // Outer counters have smaller numbers, so summing in order leaves the most to move out of loops.
  std::multimap<int, Value> terms;
  for (const Term& term : dim.terms()) {
    Value value = builder_.integer(term.coefficient);
    int latest = 0;
    for (const auto& atom : term.factors) {
      const Value factor = size(*atom);
      value = builder_.apply(kMul, {value, factor});
      latest = std::max(latest, factor.id);
    }
    terms.emplace(latest, value);
  }

  Value sum = builder_.integer(dim.offset());
  for (const auto& term : terms) sum = builder_.apply(kAdd, {sum, term.second});
  return sum;
}

Value Lowering::size(const Atom& atom) {
  switch (atom.kind) {
    case AtomKind::kIndex: return indices_.at(atom.id);
    case AtomKind::kSymbol: {
      std::vector<Dim>& symbols = result_.sizes;
      const auto position = std::ranges::find(symbols, Dim(atom)) - symbols.begin();
      if (position == std::ssize(symbols)) symbols.emplace_back(atom);
      return builder_.argument(Op::kSize, {}, static_cast<int>(position));
    }
    case AtomKind::kMin: return builder_.apply(kMin, {size(atom.lhs), size(atom.rhs)});
    case AtomKind::kMax: return builder_.apply(kMax, {size(atom.lhs), size(atom.rhs)});
    case AtomKind::kFloorDiv: return floor_div(atom.lhs, atom.rhs);
    case AtomKind::kBroadcast: {
      const Value first = size(atom.lhs);
      const Value second = size(atom.rhs);
      return builder_.select(builder_.apply(kEq, {first, builder_.integer(1)}), second, first);
    }
  }
  __builtin_unreachable();
}

Value Lowering::floor_div(const Dim& a, const Dim& b) {
  const Value dividend = size(a);
  const Value divisor = b.constant() ? size(std::max<int64_t>(b.offset(), 1))
                                     : builder_.apply(kMax, {size(b), builder_.integer(1)});
  if (facts_.provably_less_equal(0, a)) return builder_.quotient(dividend, divisor);
  // For negative a, floor(a / b) = -1 - (-1 - a) / b.
  const Value negative = builder_.apply(kLt, {dividend, builder_.integer(0)});
  const auto reflect = [&](Value x) {
    return builder_.select(negative, builder_.apply(kSub, {builder_.integer(-1), x}), x);
  };
  return reflect(builder_.quotient(reflect(dividend), divisor));
}

Dim Lowering::pin(const Dim& dim, const Dim& extent) {
  if (extent == 1) return 0;
  return dim.constant() ? dim : bind(size(dim), extent);
}

Index Lowering::split(const Dim& position, const Shape& extents) {
  Index index(extents.size());
  Dim rest = position;
  for (size_t axis = extents.size(); axis-- > 0;) {
    const Dim outer =
        pin(facts_.floor_div(rest, extents[axis]), product(std::span(extents).first(axis)));
    index[axis] = pin(rest - outer * extents[axis], extents[axis]);
    rest = outer;
  }
  return index;
}

Point Lowering::move(Point point, const Run& run, const Dim& position) const {
  const Index index = unflatten(position, extents_of(run), facts_);
  for (size_t i = 0; i < run.size(); ++i) point.coordinates[run[i].index] = index[i];
  return point;
}

Run Lowering::longest_run(const Run& axes, std::span<const Store> stores) const {
  if (axes.empty()) return {};
  auto first = axes.end() - 1;
  for (bool flat = true; flat && first != axes.begin(); first -= flat ? 1 : 0) {
    const Loop& outer = *(first - 1);
    const auto check = [&](const Dim& dim) {
      const auto across = dim.linear_in(outer.index);
      const auto along = dim.linear_in(first->index);
      flat = flat && across && along && across->slope == along->slope * first->extent &&
             !across->slope.contains(first->index);
    };
    for (const Store& store : stores) {
      check(store.position);
      for_each_index(store.value, check);
    }
  }
  return {first, axes.end()};
}

void Lowering::for_each_task(const Dim& tasks, const Body& body) {
  const Value first = builder_.argument(Op::kFirstTask);
  builder_.loop(first, builder_.argument(Op::kEndTask),
                [&](Value task) { body(bind(task, tasks)); });
}

void Lowering::when_less(const Dim& a, const Dim& b, const std::function<void()>& body) {
  if (facts_.provably_less_equal(a + 1, b)) return body();
  if (facts_.provably_less_equal(b, a)) return;
  builder_.branch(builder_.apply(kLt, {size(a), size(b)}), body);
}

void Lowering::repeat(const Dim& count, const Body& body) {
  if (count == 1) return body(0);
  when_less(0, count, [&] {
    const Value zero = builder_.integer(0);
    builder_.loop(zero, size(count), [&](Value counter) { body(bind(counter, count)); });
  });
}

void Lowering::for_vectors(const Point& point, const Run& run, const Dim& first, const Dim& count,
                           const VectorBody& body) {
  const Dim extent = extent_of(run);
  if (extent == 1) {
    Point only = move(point, run, 0);
    return body(only, 0);
  }
  const auto visit = [&](const Dim& vector, const Mask& mask) {
    Point here = move(point, run, vector * kLanes + lane_);
    here.lanes = kLanes;
    here.mask = mask;
    body(here, vector);
  };
  const Dim whole = facts_.floor_div(extent, kLanes);
  if (whole != 0) {
    const Value begin = size(first);
    builder_.loop(begin, size(facts_.min(first + count, whole)),
                  [&](Value vector) { visit(bind(vector, whole), std::nullopt); });
  }
  const Dim left_over = extent - whole * kLanes;
  when_less(0, left_over, [&] {
    when_less(whole, first + count, [&] {
      const Value limit = builder_.cast(size(left_over), DType::kI32);
      const Value mask = builder_.apply(kLt, {builder_.lane(DType::kI32, kLanes), limit});
      visit(pin(whole, vectors_in(extent)), mask);
    });
  });
}

void Lowering::for_all_vectors(const Point& point, const Run& run, const VectorBody& body) {
  const Dim extent = extent_of(run);
  when_less(0, extent, [&] { for_vectors(point, run, 0, vectors_in(extent), body); });
}

Value Lowering::scratch(DType dtype, const Dim& elements) {
  // The first cache line is for `when_changed`.
  if (result_.scratch_bytes == 0) result_.scratch_bytes = vm::kAlignment;
  const Value pointer = builder_.scratch(dtype, size(result_.scratch_bytes));
  const Dim lines = facts_.ceil_div(elements * byte_width(dtype), vm::kAlignment);
  result_.scratch_bytes = result_.scratch_bytes + lines * vm::kAlignment;
  return pointer;
}

void Lowering::when_changed(const Dim& key, const std::function<void()>& body) {
  const Value last = builder_.scratch(DType::kI64, builder_.integer(0));
  const Value current = size(key + 1);
  builder_.branch(builder_.apply(kEq, {builder_.load(last), current}), {}, [&] {
    body();
    builder_.store(last, current);
  });
}

Value Lowering::offset(Value pointer, const Dim& elements) {
  return builder_.advance(pointer, size(elements));
}

}  // namespace ferrule::codegen::cpu
