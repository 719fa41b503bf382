#include "vm/interpreter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "vm/error.h"
#include "vm/signature.h"

namespace ferrule::vm {
namespace {

// Handing work to another thread costs several hundred cycles, so no piece is smaller than this.
constexpr int64_t kGrainCycles = 3000;

[[noreturn]] void overflow() {
  throw Error(ErrorKind::kResource, "the inputs are so large that a size overflows 64 bits");
}

void set_storage(Tensor& storage, std::byte* data, int64_t bytes, std::shared_ptr<void> owner) {
  storage.type = ElementType::U8;
  storage.shape.assign(1, bytes);
  storage.data = data;
  storage.owner = std::move(owner);
}

}  // namespace

Interpreter::Interpreter(const Executable& executable, ThreadPool& pool)
    : executable_(executable), kernels_(executable.kernels()), pool_(pool), faults_(pool.size()) {}

std::vector<Tensor> Interpreter::run(const format::Function& function,
                                     std::span<const Tensor> inputs) {
  function_ = &function;
  integers_.resize(function.integer_registers());
  objects_.resize(function.object_registers());
  bind_inputs(function, inputs, std::span(integers_).first(function.symbols()->size()));
  std::ranges::copy(inputs, objects_.begin());
  arena_in_use_ = false;

  for (pc_ = function_->code()->data(); pc_ != nullptr;) {
    switch (static_cast<Opcode>(word())) {
#define X(name, ...) \
  case Opcode::k##name: execute##name(); break;
      FERRULE_OPCODES(X)
#undef X
    }
  }
  for (Tensor& object : objects_) object.owner.reset();
  return std::exchange(results_, {});
}

Interpreter::Words Interpreter::list() {
  const auto count = static_cast<size_t>(word());
  return {std::exchange(pc_, pc_ + count), count};
}

template <typename Operation>
void Interpreter::arithmetic(Operation operation) {
  int64_t& result = integer();
  const int64_t a = integer();
  const int64_t b = integer();
  result = operation(a, b);
}

template <typename Predicate>
void Interpreter::require(Predicate holds) {
  const int64_t a = integer();
  const int64_t b = integer();
  const auto site = static_cast<uint32_t>(word());
  if (!holds(a, b)) throw check_failure(*function_, *function_->checks()->Get(site), integers_);
}

void Interpreter::executeReturn() {
  for (const int64_t result : list()) results_.push_back(objects_[result]);
  pc_ = nullptr;
}

void Interpreter::executeLoadInteger() {
  int64_t& result = integer();
  result = word();
}

void Interpreter::executeAdd() {
  arithmetic([](int64_t a, int64_t b) {
    if (__builtin_add_overflow(a, b, &a)) overflow();
    return a;
  });
}

void Interpreter::executeMultiply() {
  arithmetic([](int64_t a, int64_t b) {
    if (__builtin_mul_overflow(a, b, &a)) overflow();
    return a;
  });
}

void Interpreter::executeFloorDivide() {
  arithmetic([](int64_t a, int64_t b) { return b <= 1 ? a : a / b - (a % b < 0 ? 1 : 0); });
}

void Interpreter::executeMinimum() { arithmetic(std::ranges::min); }

void Interpreter::executeMaximum() { arithmetic(std::ranges::max); }

void Interpreter::executeBroadcast() {
  arithmetic([](int64_t a, int64_t b) { return a != 1 ? a : b; });
}

void Interpreter::executeRequireEqual() { require(std::equal_to()); }

void Interpreter::executeRequireAtMost() { require(std::less_equal()); }

void Interpreter::executeRequireBroadcast() {
  require([](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; });
}

void Interpreter::executeLoadWeight() {
  Tensor& result = object();
  result = executable_.weight(word());
}

void Interpreter::executeMakeShape() {
  std::vector<int64_t>& shape = object().shape;
  shape.clear();
  for (const int64_t size : list()) shape.push_back(integers_[size]);
}

void Interpreter::executeAllocStorage() {
  Tensor& result = object();
  const int64_t bytes = integer();
  if (bytes < 0) overflow();
  std::shared_ptr<void> memory = allocate(bytes);
  auto* data = static_cast<std::byte*>(memory.get());
  set_storage(result, data, bytes, std::move(memory));
}

void Interpreter::executeAllocArena() {
  if (std::exchange(arena_in_use_, true)) return executeAllocStorage();
  Tensor& result = object();
  const int64_t bytes = integer();
  if (bytes < 0) overflow();
  set_storage(result, arena_.reserve(bytes), bytes, nullptr);
}

void Interpreter::executeView() {
  Tensor& result = object();
  const Tensor& storage = object();
  const Tensor& shape = object();
  const int64_t offset = integer();
  const auto type = static_cast<ElementType>(word());
  const auto bytes = byte_count(type, shape.shape);
  if (!bytes) overflow();
  if (storage.data == nullptr || storage.shape.size() != 1 || offset < 0 ||
      *bytes > storage.shape[0] - offset) {
    throw Error(ErrorKind::kRun, "a tensor does not fit its storage");
  }
  result.type = type;
  result.data = storage.data + offset;
  result.owner = storage.owner;
  result.shape = shape.shape;
}

void Interpreter::executeLaunch() {
  const format::LaunchSite& site = *function_->launches()->Get(static_cast<uint32_t>(word()));
  const int64_t tasks = integer();
  const int64_t cycles = integer();
  const auto scratch_each = static_cast<int64_t>(align_up(integer(), kAlignment));
  buffers_.clear();
  for (const int64_t buffer : list()) buffers_.push_back(objects_[buffer].data);
  sizes_.clear();
  for (const int64_t size : list()) sizes_.push_back(integers_[size]);
  if (tasks <= 0) return;

  int64_t scratch_bytes = 0;
  if (__builtin_mul_overflow(scratch_each, pool_.size(), &scratch_bytes)) overflow();
  std::byte* scratch = scratch_.reserve(scratch_bytes);
  for (int64_t at = 0; at < scratch_bytes; at += scratch_each) std::memset(scratch + at, 0, 8);
  const KernelFunction kernel = kernels_[site.kernel()];
  const auto job = [&](int thread, int64_t begin, int64_t end) {
    kernel(buffers_.data(), sizes_.data(), begin, end, scratch + thread * scratch_each,
           &faults_[thread]);
  };
  const int64_t grain = (kGrainCycles - 1) / std::max<int64_t>(cycles / tasks, 1) + 1;
  pool_.run(tasks, grain, std::cref(job));

  const auto found = std::ranges::find_if(faults_, &Fault::site);
  if (found == faults_.end()) return;
  const Fault& fault = *found;
  const auto origin = static_cast<uint32_t>(fault.site - 1);
  throw Error(ErrorKind::kInput, "index ", fault.index, " is out of range for an axis of size ",
              fault.extent,
              origin < site.faults()->size() ? site.faults()->Get(origin)->str() : "");
}

}  // namespace ferrule::vm
