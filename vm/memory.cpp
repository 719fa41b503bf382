#include "vm/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vm/error.h"

namespace ferrule::vm {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// More than any machine has, and little enough to round up without wrapping.
constexpr size_t kLargest = size_t{1} << 60;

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

void return_freed_pages() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

int64_t physical_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

}  // namespace ferrule::vm
