#include "vm/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "vm/error.h"

namespace ferrule::vm {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// More than any machine has, and little enough to round up without wrapping.
constexpr size_t kLargest = size_t{1} << 60;

constexpr size_t kLargeBlock = size_t{1} << 20;
std::atomic<void*> spare_block = nullptr;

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

void out_of_memory(size_t size) {
  throw Error(ErrorKind::kResource, "cannot allocate ", size, " bytes");
}

void* allocate_block(size_t size) {
  void* spare = size >= kLargeBlock ? spare_block.exchange(nullptr) : nullptr;
  void* block = std::realloc(spare, size);
  if (block != nullptr) return block;
  std::free(spare);
  out_of_memory(size);
}

void free_result(void* block) {
  std::free(malloc_usable_size(block) >= kLargeBlock ? spare_block.exchange(block) : block);
}

void return_freed_pages() {
  std::free(spare_block.exchange(nullptr));
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

int64_t default_memory_limit() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2; }

}  // namespace ferrule::vm
