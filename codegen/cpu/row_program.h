#pragma once

#include <unordered_map>
#include <vector>

#include "codegen/cpu/lowering.h"

namespace ferrule::codegen::cpu {

/// The code for one row of a kernel: as many passes along its line as there are reductions that
/// wait for one another, and one more for the stores that wait for the last. Softmax takes three.
/// What a pass needs from an earlier one is computed again if that is cheap, and else saved in
/// scratch. With no line, all that is left is the stores.
class RowProgram {
 public:
  /// Vectors run along `inner`, the end of the line, and `outer` is the rest of it. If `inner` is
  /// empty, each lane of the point given to `emit` is a row of its own.
  RowProgram(Lowering& lowering, Run outer, Run inner, const std::vector<Store>& stores);

  void emit(Point& row);

 private:
  struct Pass {
    std::vector<ir::Formula> reductions = {};
    std::vector<ir::Formula> saves = {};
    std::vector<ir::Formula> restores = {};
    std::vector<Store> stores = {};
  };
  struct Traits {
    size_t ready = 0;     ///< The first pass in which it can be computed.
    bool varies = false;  ///< Along the line.
  };
  class Accumulator;

  bool varies(const ir::Dim& dim) const;
  void find_traits(const ir::Formula& root);
  void plan_use(const ir::Formula& node, size_t pass);
  int cost_to_redo(const ir::Formula& node, int limit) const;

  void emit(const Pass& pass, Point& row);
  void walk(const Point& row, const std::function<void(Point&, const ir::Dim& step)>& body);

  Lowering& lowering_;
  Run outer_;
  Run inner_;
  std::vector<Pass> passes_;
  std::vector<Store> row_stores_;

  std::unordered_map<ir::Formula, Traits> traits_;
  std::unordered_map<ir::Formula, size_t> first_pass_;
  std::unordered_map<ir::Formula, size_t> latest_pass_;
  std::unordered_map<ir::Formula, Value> saved_;
};

}  // namespace ferrule::codegen::cpu
