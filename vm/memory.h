#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace ferrule::vm {

/// Storage, weights and scratch begin on a cache line.
inline constexpr int64_t kAlignment = 64;

constexpr uint64_t align_up(uint64_t bytes, uint64_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// Zeroed memory straight from the kernel, on huge pages if it is large: a matmul that streams its
/// weights through 4 KiB pages spends a fifth of its time or more on TLB misses.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size);

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  std::span<std::byte> bytes() const { return {data_, size_}; }

  /// At least `size` bytes. Growing discards the contents.
  std::byte* reserve(size_t size);

 private:
  std::shared_ptr<void> mapping_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

/// Aligned memory for a result, which the caller may keep for as long as it likes.
std::shared_ptr<void> allocate(size_t size);

}  // namespace ferrule::vm
