#include "transforms/fusion/groups.h"

#include <boost/graph/reverse_graph.hpp>
#include <boost/graph/topological_sort.hpp>
#include <boost/range/iterator_range_core.hpp>

#include <algorithm>

namespace ferrule::transforms::fusion {
namespace {

// Keeps fusion linear in the length of the program. A group with more below it is long finished.
constexpr size_t kSearchLimit = 256;

}  // namespace

void Groups::add_reader(GroupId producer, GroupId reader) {
  if (producer != reader) boost::add_edge(producer, reader, graph_);
}

bool Groups::may_reach(GroupId from, const std::set<GroupId>& to) const {
  std::set<GroupId> seen;
  for (std::vector<GroupId> pending = {from}; !pending.empty();) {
    const GroupId id = pending.back();
    pending.pop_back();
    for (const GroupId reader : boost::make_iterator_range(boost::adjacent_vertices(id, graph_))) {
      if (to.contains(reader) || seen.size() == kSearchLimit) return true;
      if (seen.insert(reader).second) pending.push_back(reader);
    }
  }
  return false;
}

void Groups::merge(GroupId from, GroupId into) {
  for (const GroupId id : boost::make_iterator_range(boost::adjacent_vertices(from, graph_))) {
    add_reader(into, id);
  }
  for (const GroupId id : boost::make_iterator_range(boost::inv_adjacent_vertices(from, graph_))) {
    add_reader(id, into);
  }
  boost::clear_vertex(from, graph_);
  std::ranges::copy(std::exchange(graph_[from].members, {}),
                    std::back_inserter(graph_[into].members));
}

std::vector<GroupId> Groups::in_order() const {
  // The sort gives readers first, so it is asked about the reversed graph.
  std::vector<GroupId> order;
  auto reversed = boost::make_reverse_graph(graph_);
  boost::topological_sort(reversed, std::back_inserter(order));
  std::erase_if(order, [&](GroupId id) { return graph_[id].members.empty(); });
  return order;
}

}  // namespace ferrule::transforms::fusion
