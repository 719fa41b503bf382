#include "vm/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "vm/error.h"

namespace ferrule::vm {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// More than any machine has, and little enough to round up without wrapping.
constexpr size_t kLargest = size_t{1} << 60;

[[noreturn]] void out_of_memory(size_t size) {
  throw Error(ErrorKind::kResource, "cannot allocate ", size, " bytes");
}

}  // namespace

Pages::Pages(size_t size) : size_(size) {
  if (size > kLargest) out_of_memory(size);
  const bool huge = size >= kHugePage / 8;
  const size_t length = huge ? align_up(size, kHugePage) + kHugePage : size + 1;
  void* base = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) out_of_memory(size);
  mapping_ = {base, [length](void* address) { munmap(address, length); }};
  if (huge) {
    size_t room = length;
    std::align(kHugePage, size, base, room);
    madvise(base, align_up(size, kHugePage), MADV_HUGEPAGE);  // Only advice; it may be refused.
  }
  data_ = static_cast<std::byte*>(base);
}

std::byte* Pages::reserve(size_t size) {
  if (size > size_ || data_ == nullptr) {
    *this = Pages();
    *this = Pages(size);
  }
  return data_;
}

std::shared_ptr<void> allocate(size_t size) {
  if (size > kLargest) out_of_memory(size);
  void* memory = std::aligned_alloc(kAlignment, align_up(size + 1, kAlignment));
  if (memory == nullptr) out_of_memory(size);
  return {memory, std::free};
}

}  // namespace ferrule::vm
