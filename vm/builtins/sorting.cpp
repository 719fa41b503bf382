#include <array>
#include <cstring>
#include <vector>

#include "vm/builtins/elements.h"
#include "vm/builtins/ranking.h"

namespace ferrule::vm::builtins {
namespace {

// The keys of the elements of `x` from `first` on.
void read_keys(const TensorObject& x, int64_t first, std::span<uint64_t> keys) {
  with_element_type(x.type, [&]<typename Number>(Number) {
    std::ranges::transform(x.elements<const Number>().subspan(first, keys.size()), keys.begin(),
                           sort_key<Number>);
  });
}

// Finds the k least of a stream in linear time. Candidates collect until there are 2k, and then the
// worse half goes and sets the bar for the rest.
class Shortlist {
 public:
  Shortlist(BuiltinCall& call, int64_t k, int64_t length) : call_(call), k_(k) {
    const int64_t capacity = std::min(2 * k, length);
    call.require_memory(capacity * int64_t{sizeof(Ranked)});
    candidates_.reserve(capacity);
  }

  void restart() {
    candidates_.clear();
    has_bar_ = false;
  }

  // Positions must rise.
  void offer(uint64_t key, int64_t position) {
    if (has_bar_ && key >= bar_) return;
    candidates_.push_back({key, position});
    if (std::ssize(candidates_) == 2 * k_) prune();
  }

  std::span<const Ranked> sorted() {
    if (std::ssize(candidates_) > k_) prune();
    sort(call_, candidates_);
    return candidates_;
  }

 private:
  void prune() {
    std::ranges::nth_element(candidates_, candidates_.begin() + k_ - 1);
    candidates_.resize(k_);
    bar_ = candidates_.back().key;
    has_bar_ = true;
  }

  BuiltinCall& call_;
  int64_t k_;
  std::vector<Ranked> candidates_;
  uint64_t bar_ = 0;
  bool has_bar_ = false;
};

}  // namespace

void top_k(BuiltinCall& call) {
  const TensorObject& x = call.tensor(0);
  const int64_t k = call.integer(0);
  const uint64_t flip = call.integer(1) != 0 ? ~uint64_t{0} : 0;
  if (x.shape().empty() || k < 0 || k > x.shape().back()) {
    throw Error(ErrorKind::kInput, "the last axis does not have ", k, " elements");
  }
  std::vector<int64_t> shape(x.shape().begin(), x.shape().end());
  const int64_t length = shape.back();
  shape.back() = k;
  std::byte* values = call.allocate_tensor(0, x.type, shape).data;
  const auto positions = call.allocate_tensor(1, ElementType::I64, shape).elements<int64_t>();
  if (positions.empty()) return;

  const int64_t width = byte_width(x.type);
  Shortlist best(call, k, length);
  std::array<uint64_t, 512> keys;
  for (int64_t row = 0; row * k < std::ssize(positions); ++row) {
    best.restart();
    for (int64_t first = 0; first < length; first += std::ssize(keys)) {
      const int64_t count = std::min(std::ssize(keys), length - first);
      read_keys(x, row * length + first, std::span(keys).first(count));
      for (int64_t i = 0; i < count; ++i) best.offer(keys[i] ^ flip, first + i);
      call.poll(4 * count);
    }
    int64_t next = row * k;
    for (const Ranked& each : best.sorted()) {
      std::memcpy(values + next * width, x.data + (row * length + each.position) * width, width);
      positions[next++] = each.position;
    }
  }
}

void order_rows(BuiltinCall& call) {
  const TensorObject& x = call.tensor(0, call.tensor(0).type, 2);
  const int64_t count = x.shape()[0];
  const int64_t width = x.shape()[1];
  const auto order =
      call.allocate_tensor(0, ElementType::I64, std::array{count}).elements<int64_t>();
  call.require_memory(count * (width * int64_t{sizeof(uint64_t)} + int64_t{sizeof(Ranked)}));
  std::vector<uint64_t> keys(count * width);
  read_keys(x, 0, keys);

  // A row is ranked by its first key, so that only ties need look at the others.
  std::vector<Ranked> rows(count);
  for (int64_t i = 0; i < count; ++i) rows[i] = {width == 0 ? 0 : keys[i * width], i};
  const auto less = [&](const Ranked& a, const Ranked& b) {
    for (int64_t column = 1; a.key == b.key && column < width; ++column) {
      const uint64_t left = keys[a.position * width + column];
      const uint64_t right = keys[b.position * width + column];
      if (left != right) return left < right;
    }
    return a < b;
  };
  sort(call, rows, less, 4 + width);
  std::ranges::transform(rows, order.begin(), &Ranked::position);
}

}  // namespace ferrule::vm::builtins
