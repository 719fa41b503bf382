#include "ir/indexing.h"

#include <algorithm>

namespace ferrule::ir {

Dim flatten(const Index& index, const Shape& shape) {
  Dim position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + index[axis];
  return position;
}

Index unflatten(const Dim& position, const Shape& shape, const SizeFacts& facts) {
  Index index(shape.size(), 0);
  const auto outermost = static_cast<size_t>(
      std::ranges::find_if(shape, [](const Dim& size) { return size != 1; }) - shape.begin());
  Dim rest = position;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    const Dim quotient = axis == outermost ? Dim(0) : facts.floor_div(rest, shape[axis]);
    index[axis] = rest - quotient * shape[axis];
    rest = quotient;
  }
  return index;
}

Index reshape_index(const Index& index, const Shape& from, const Shape& to,
                    const SizeFacts& facts) {
  Index result;
  size_t from_begin = 0;
  while (result.size() < to.size()) {
    const size_t to_begin = result.size();
    // Find the shortest runs of axes that hold equally many elements; failing that, all the rest.
    size_t from_end = from.size();
    size_t to_end = to.size();
    Dim to_count = 1;
    for (size_t j = to_begin; j + 1 < to_end; ++j) {
      to_count = to_count * to[j];
      Dim from_count = 1;
      size_t i = from_begin;
      while (from_count != to_count && i < from.size()) from_count = from_count * from[i++];
      if (from_count == to_count) {
        from_end = i;
        to_end = j + 1;
      }
    }
    Dim position = 0;
    for (size_t i = from_begin; i < from_end; ++i) {
      if (from[i] != 1) position = position * from[i] + index[i];
    }
    const auto run = std::span(to).subspan(to_begin, to_end - to_begin);
    for (Dim& coordinate : unflatten(position, Shape(run.begin(), run.end()), facts)) {
      result.push_back(std::move(coordinate));
    }
    from_begin = from_end;
  }
  return result;
}

Index broadcast_index(const Index& index, const Shape& result, const Shape& operand,
                      const SizeFacts& facts) {
  const size_t skipped = result.size() - operand.size();
  Index read;
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    const Dim& size = operand[axis];
    const Dim& coordinate = index[skipped + axis];
    if (size == 1) {
      read.emplace_back(0);
    } else if (size == result[skipped + axis] || !facts.may_be_one(size)) {
      read.push_back(coordinate);
    } else {
      read.push_back(coordinate * facts.min(facts.max(size - 1, 0), 1));
    }
  }
  return read;
}

}  // namespace ferrule::ir
