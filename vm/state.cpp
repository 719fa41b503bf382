#include "vm/state.h"

#include <algorithm>

#include "vm/error.h"

namespace ferrule::vm {

State::State(std::shared_ptr<const Executable> executable, const format::Function& function)
    : executable_(std::move(executable)), function_(function) {
  initial_sizes_.start(function);
  for (const format::StateSlot* places : items(function.state())) {
    slots_.push_back({places, function.inputs()->Get(places->input())});
  }
}

void State::Slot::match(InputMatcher& matcher, ElementType type, std::span<const int64_t> shape,
                        int64_t filled) const {
  if (grows()) return matcher.match_growing(*places, type, shape, filled);
  matcher.match_tensor(*parameter, type, shape);
}

void State::initialize(size_t slot, ElementType type, std::span<const int64_t> shape,
                       const std::byte* data) {
  Slot& target = slots_.at(slot);
  const int64_t axis = target.places->growing_axis();
  const int64_t length = target.grows() && axis < std::ssize(shape) ? shape[axis] : 0;
  target.match(initial_sizes_, type, shape, length);
  target.tensor = hold(heap_, heap_.copy(type, shape, data));
  target.length = length;
}

void State::feed(const Slot& slot, std::span<Ref<>> inputs, InputMatcher& matcher, Heap& heap) {
  const uint32_t position = slot.places->input();
  Ref<TensorObject> tensor = hold(heap, Heap::retain(slot.tensor.get()));
  if (tensor != nullptr) {
    heap.charge(Heap::footprint(*tensor) + Heap::footprint(*tensor->storage));
  } else {
    std::vector<int64_t> shape = matcher.known_shape(*slot.parameter);
    if (slot.grows()) shape[slot.places->growing_axis()] = 0;
    tensor.reset(heap.tensor(slot.parameter->type(), shape));
    std::fill_n(tensor->data, tensor->bytes, std::byte{0});
  }
  slot.match(matcher, tensor->type, tensor->shape(), slot.length);
  inputs[position] = std::move(tensor);
  if (!slot.grows()) return;

  Ref<ShapeObject> length = hold(heap, heap.shape(1));
  length->sizes()[0] = slot.length;
  inputs[position + 1] = std::move(length);
}

State::Lease::Lease(State& state, const format::Function& function) : state_(state) {
  if (&function != &state.function_) {
    throw Error(ErrorKind::kInput, "the state was made for another executable");
  }
  if (state.in_use_.test_and_set(std::memory_order_acquire)) {
    throw Error(ErrorKind::kInput, "the state is in use by another call");
  }
}

void State::Lease::feed(std::span<Ref<>> inputs, InputMatcher& matcher, Heap& heap) const {
  // Zeros come last, so that they take the sizes that all other tensors have bound.
  for (const bool zeros : {false, true}) {
    for (const Slot& slot : state_.slots_) {
      if ((slot.tensor == nullptr) != zeros) continue;
      try {
        State::feed(slot, inputs, matcher, heap);
      } catch (const Error& error) {
        throw Error(error.kind(), "state '", slot.parameter->name()->str(), "': ", error.what());
      }
    }
  }
}

void State::Lease::commit(std::span<Ref<>> outputs, Heap& heap) {
  for (const Slot& slot : state_.slots_) {
    Ref<>& output = outputs[slot.places->output()];
    const auto& tensor = as<TensorObject>(output.get());
    if (tensor.storage == nullptr) {
      output.reset(heap.copy(tensor.type, tensor.shape(), tensor.data));
    }
    if (slot.grows() && as<ShapeObject>(outputs[slot.places->output() + 1].get()).count != 1) {
      faulty_bytecode("a state's length is not one size");
    }
  }
  for (Slot& slot : state_.slots_) {
    const uint32_t position = slot.places->output();
    auto* next = Heap::retain(&as<TensorObject>(outputs[position].get()));
    heap.release(slot.tensor.release());  // To the heap that will want such a block again.
    slot.tensor = hold(state_.heap_, next);
    if (slot.grows()) slot.length = as<ShapeObject>(outputs[position + 1].get()).sizes()[0];
  }
}

}  // namespace ferrule::vm
