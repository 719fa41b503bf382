// Symbolic sizes cannot be compared, but most are multiples of one another: every activation of a
// transformer is some number of bytes times `batch*seq`. So storage is sorted into regions by that
// unit, and each region is packed first-fit as if the unit were 1. Regions that are never in use
// together share a slot as large as the largest, and the slots lie end to end.
#include <map>
#include <numeric>

#include "ir/builder.h"
#include "ir/ops/ops.h"
#include "transforms/blocks.h"
#include "transforms/passes.h"

namespace ferrule::transforms {
namespace {

using namespace ir;

constexpr int64_t kCacheLine = 64;
constexpr size_t kMaxSlotComplexity = 64;

// One alloc_storage, of `units` times its region's unit bytes.
struct Piece {
  Expr storage;
  int64_t units;
  size_t last_use = 0;  // Positions in the block.
  size_t first_use = 0;
};

struct Region {
  Dim bytes = 0;
  size_t last_use = 0;
  std::vector<std::pair<Expr, Dim>> offsets = {};
};
using Slot = Region;

class Planner {
 public:
  explicit Planner(const Function& function) : facts_(function.facts()) {
    std::map<size_t, Region> regions;  // By first use.
    for (const auto& [unit, pieces] : find_pieces(function.body)) {
      regions.emplace(pieces.front().first_use, pack(unit, pieces));
    }
    std::vector<Slot> slots;
    for (const auto& [first_use, region] : regions) add_to_slot(region, first_use, slots);
    for (const Slot& slot : slots) {
      for (const auto& [storage, offset] : slot.offsets)
        offsets_.emplace(storage, arena_bytes_ + offset);
      arena_bytes_ = arena_bytes_ + slot.bytes;
    }
  }

  const Dim& arena_bytes() const { return arena_bytes_; }

  /// Null for storage that stays on its own.
  const Dim* offset_of(const Expr& storage) const {
    const auto found = offsets_.find(storage);
    return found == offsets_.end() ? nullptr : &found->second;
  }

 private:
  // Writes `bytes` as a number times a unit.
  static std::pair<int64_t, Dim> factor(const Dim& bytes) {
    if (bytes.constant()) return {(bytes.offset() + kCacheLine - 1) / kCacheLine * kCacheLine, 1};
    int64_t common = bytes.offset();
    for (const Term& term : bytes.terms()) common = std::gcd(common, term.coefficient);
    Dim unit = bytes.offset() / common;
    for (const Term& term : bytes.terms()) {
      unit = unit + Dim(Term{term.coefficient / common, term.factors});
    }
    return {common, unit};
  }

  static std::map<Dim, std::vector<Piece>> find_pieces(const Block& block) {
    std::unordered_map<Expr, Expr> storage_of;
    std::unordered_map<Expr, size_t> last_use;
    for (size_t i = 0; i < block.bindings.size(); ++i) {
      const Binding& binding = block.bindings[i];
      if (const Call* view = binding.value->call_of(ops::kView)) {
        storage_of.emplace(binding.vars[0], view->args[0]);
      }
      for_each_atom(binding.value, [&](const Expr& atom) {
        if (auto found = storage_of.find(atom); found != storage_of.end())
          last_use[found->second] = i;
      });
    }
    for (const Expr& result : block.results) last_use.erase(storage_of.at(result));

    std::map<Dim, std::vector<Piece>> regions;
    for (size_t i = 0; i < block.bindings.size(); ++i) {
      const Binding& binding = block.bindings[i];
      const Call* alloc = binding.value->call_of(ops::kAllocStorage);
      if (alloc == nullptr || !last_use.contains(binding.vars[0])) continue;
      const auto [units, unit] = factor(std::get<Dim>(alloc->attributes.at("bytes")));
      regions[unit].push_back({binding.vars[0], units, last_use.at(binding.vars[0]), i});
    }
    return regions;
  }

  void add_to_slot(const Region& region, size_t first_use, std::vector<Slot>& slots) const {
    for (Slot& slot : slots) {
      if (slot.last_use >= first_use) continue;
      const Dim bytes = facts_.max(slot.bytes, region.bytes);
      if (bytes.complexity() > kMaxSlotComplexity) continue;
      slot.bytes = bytes;
      slot.last_use = region.last_use;
      slot.offsets.insert(slot.offsets.end(), region.offsets.begin(), region.offsets.end());
      return;
    }
    slots.push_back(region);
  }

  Region pack(const Dim& unit, const std::vector<Piece>& pieces) const {
    Region region;
    // The unit is padded just enough that every piece begins on a cache line.
    int64_t alignment = kCacheLine;
    for (const Piece& piece : pieces) alignment = std::gcd(alignment, piece.units);
    const Dim padded = facts_.ceil_div(unit, kCacheLine / alignment) * (kCacheLine / alignment);

    std::multimap<int64_t, const Piece*> live;  // By offset.
    int64_t peak = 0;
    for (const Piece& piece : pieces) {
      std::erase_if(live,
                    [&](const auto& other) { return other.second->last_use < piece.first_use; });
      int64_t offset = 0;
      for (const auto& [begin, other] : live) {
        if (begin - offset >= piece.units) break;
        offset = std::max(offset, begin + other->units);
      }
      live.emplace(offset, &piece);
      region.offsets.emplace_back(piece.storage, offset * padded);
      region.last_use = std::max(region.last_use, piece.last_use);
      peak = std::max(peak, (Dim(offset) + piece.units).offset());  // Refuses an overflow.
    }
    region.bytes = peak * padded;
    return region;
  }

  SizeFacts facts_;
  Dim arena_bytes_ = 0;
  std::unordered_map<Expr, Dim> offsets_;
};

}  // namespace

Function plan_memory(const Function& function) {
  const Planner plan(function);
  Builder builder;
  Expr arena;
  for (const Binding& binding : function.body.bindings) {
    const Call* view = binding.value->call_of(ops::kView);
    if (const Dim* offset = view != nullptr ? plan.offset_of(view->args[0]) : nullptr) {
      Attributes attributes = view->attributes;
      attributes["offset"] = *offset;
      builder.append({binding.vars, builder.call(ops::kView, {arena, view->args[1]}, attributes)});
    } else if (binding.vars.empty() || plan.offset_of(binding.vars[0]) == nullptr) {
      builder.append(binding);
    } else if (arena == nullptr) {
      arena = builder.bind(builder.call(ops::kAllocArena, {}, {{"bytes", plan.arena_bytes()}}),
                           "arena");
    }
  }
  return with_body(function, builder.finish(function.body.results));
}

}  // namespace ferrule::transforms
