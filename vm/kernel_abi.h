// How the VM calls a generated CPU kernel. This is part of the file format.
#pragma once

#include <cstdint>

namespace ferrule::vm {

/// A kernel that meets an index out of range fills this in and returns at once.
struct Fault {
  int64_t site = 0;  ///< Which of the kernel's checks failed, from 1; 0 if none did.
  int64_t index = 0;
  int64_t extent = 0;
};

/// Runs tasks `begin` up to `end`, at least one. Tasks are independent, and what each computes does
/// not depend on how they are grouped into calls. `scratch` is the calling thread's own throughout
/// a launch, and its first eight bytes start as zero, so a kernel can tell what it has left there.
using KernelFunction = void (*)(void* const* buffers, const int64_t* sizes, int64_t begin,
                                int64_t end, void* scratch, Fault* fault);

}  // namespace ferrule::vm
