#pragma once

#include <boost/graph/adjacency_list.hpp>

#include <set>
#include <vector>

#include "transforms/fusion/dataflow.h"

namespace ferrule::transforms::fusion {

/// A kernel in the making.
struct Group {
  std::vector<ir::Axis> space;
  std::vector<ValueId> members = {};
  /// The matrix product that it began with, if any. Its space then has that product's rows and
  /// columns, even if there is only one, and no other axis can become its line.
  std::optional<ValueId> product = {};
};

/// The groups, with an edge from each to those that read what it computes. It has no cycle.
class Groups {
 public:
  GroupId add() { return boost::add_vertex(graph_); }
  Group& operator[](GroupId id) { return graph_[id]; }
  const Group& operator[](GroupId id) const { return graph_[id]; }

  void add_reader(GroupId producer, GroupId reader);

  /// False only if no path of one edge or more leads from `from` to any of `to`.
  bool may_reach(GroupId from, const std::set<GroupId>& to) const;

  /// Moves the members and edges of `from`, which is left empty.
  void merge(GroupId from, GroupId into);

  /// Those with members, producers first, and otherwise as they were made.
  std::vector<GroupId> in_order() const;

 private:
  boost::adjacency_list<boost::setS, boost::vecS, boost::bidirectionalS, Group> graph_;
};

}  // namespace ferrule::transforms::fusion
