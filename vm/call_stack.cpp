#include "vm/call_stack.h"

#include <algorithm>

#include "vm/error.h"

namespace ferrule::vm {
namespace {

// A vector longer than this is not kept for the next run.
constexpr size_t kLongestKept = size_t{1} << 16;

// Makes room for `count` registers from `base` on, and moves `base` along with them.
template <typename Register>
void extend(std::vector<Register>& registers, Register*& base, size_t count, Heap& heap) {
  const size_t offset = base - registers.data();
  if (offset + count <= registers.size()) return;
  // Only the capacity doubles: memory that is not yet needed stays untouched.
  constexpr size_t kStep = 1024;
  const size_t size = offset + count + kStep;
  heap.charge(static_cast<int64_t>((size - registers.size()) * sizeof(int64_t)));
  if (size > registers.capacity()) registers.reserve(std::max(size, 2 * registers.capacity()));
  registers.resize(size);
  base = registers.data() + offset;
}

template <typename Item>
void free_if_long(std::vector<Item>& items) {
  if (items.capacity() > kLongestKept) items = std::vector<Item>();
}

}  // namespace

void CallStack::grow(size_t objects, size_t integers) {
  extend(all_objects_, objects_, objects, heap_);
  extend(all_integers_, integers_, integers, heap_);
}

void CallStack::deepen() {
  const int64_t depth = std::ssize(waiting_);
  if (depth >= kMaxCallDepth) {
    throw Error(ErrorKind::kResource, "calls are nested more than ", kMaxCallDepth, " deep, in '",
                routine_->function->name()->str(), "'");
  }
  const int64_t capacity = std::clamp<int64_t>(2 * depth, 16, kMaxCallDepth);
  heap_.charge((capacity - depth) * int64_t{sizeof(Continuation)});
  waiting_.reserve(capacity);
}

void CallStack::reset() {
  waiting_.clear();
  free_if_long(waiting_);
  free_if_long(all_objects_);
  free_if_long(all_integers_);
  routine_ = &kHost;
  objects_ = all_objects_.data();
  integers_ = all_integers_.data();
}

void CallStack::unwind() {
  for (Object*& object : all_objects_) heap_.release(std::exchange(object, nullptr));
  reset();
}

}  // namespace ferrule::vm
