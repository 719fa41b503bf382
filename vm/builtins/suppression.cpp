// Non-maximum suppression: takes boxes from the best score down, but for those that overlap one
// already taken.
#include <array>
#include <vector>

#include "vm/builtins/ranking.h"

namespace ferrule::vm::builtins {
namespace {

struct Box {
  // From any two opposite corners.
  explicit Box(std::span<const float> corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  // Intersection over union. NaN, which exceeds no threshold, if both are empty.
  float overlap(const Box& other) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    const float shared = std::max(height, 0.0F) * std::max(width, 0.0F);
    return shared / (area() + other.area() - shared);
  }

  float top;
  float left;
  float bottom;
  float right;
};

}  // namespace

void suppress_overlaps(BuiltinCall& call) {
  const TensorObject& boxes = call.tensor(0, ElementType::F32, 3);
  const TensorObject& scores = call.tensor(1, ElementType::F32, 3);
  const TensorObject& mask = call.tensor(2, ElementType::Bool, 3);
  const int64_t limit = call.tensor(3, ElementType::I64, 0).elements<const int64_t>()[0];
  const float threshold = call.tensor(4, ElementType::F32, 0).elements<const float>()[0];
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  if (!std::ranges::equal(boxes.shape(), std::array{scores.shape()[0], count, int64_t{4}}) ||
      !std::ranges::equal(mask.shape(), scores.shape())) {
    throw Error(ErrorKind::kInput, "the boxes, scores and mask do not match");
  }

  std::vector<Ranked> candidates;
  std::vector<Box> taken;
  std::vector<int64_t> selected;
  for (int64_t row = 0; row * count < mask.bytes; ++row) {
    const int64_t bytes_per_box = sizeof(Ranked) + sizeof(Box) + 3 * sizeof(int64_t);
    call.require_memory(count * bytes_per_box + std::ssize(selected) * int64_t{sizeof(int64_t)});
    call.poll(4 * count);
    candidates.clear();
    for (int64_t i = 0; i < count; ++i) {
      if (mask.elements<const uint8_t>()[row * count + i] == 0) continue;
      candidates.push_back({~sort_key(scores.elements<const float>()[row * count + i]), i});
    }
    sort(call, candidates);

    const int64_t batch = row / classes;
    taken.clear();
    for (const Ranked& candidate : candidates) {
      if (std::ssize(taken) >= limit) break;
      call.poll(8 * std::ssize(taken));
      const Box box(
          boxes.elements<const float>().subspan(4 * (batch * count + candidate.position)));
      const auto hides = [&](const Box& other) { return box.overlap(other) > threshold; };
      if (std::ranges::any_of(taken, hides)) continue;
      taken.push_back(box);
      selected.insert(selected.end(), {batch, row % classes, candidate.position});
    }
  }
  const std::array<int64_t, 2> shape = {std::ssize(selected) / 3, 3};
  std::ranges::copy(selected,
                    call.allocate_tensor(0, ElementType::I64, shape).elements<int64_t>().begin());
}

}  // namespace ferrule::vm::builtins
