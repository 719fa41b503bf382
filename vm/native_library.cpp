#include "vm/native_library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "vm/error.h"

namespace ferrule::vm {

bool host_supports(std::string_view target) {
#if defined(__x86_64__)
  if (target == "x86-64-v4") return __builtin_cpu_supports("x86-64-v4") != 0;
  if (target == "x86-64-v3") return __builtin_cpu_supports("x86-64-v3") != 0;
  return target == "x86-64";
#else
  return target == "aarch64";
#endif
}

MemoryFile::MemoryFile(std::span<const std::byte> contents)
    : descriptor_(memfd_create("ferrule-kernels", MFD_CLOEXEC)) {
  if (descriptor_ < 0 ||
      write(descriptor_, contents.data(), contents.size()) != std::ssize(contents)) {
    const std::string cause = std::generic_category().message(errno);
    close(descriptor_);
    throw Error(ErrorKind::kResource, "cannot make a file in memory: ", cause);
  }
}

MemoryFile::~MemoryFile() { close(descriptor_); }

std::string MemoryFile::path() const { return concatenate("/proc/self/fd/", descriptor_); }

NativeLibrary::NativeLibrary(std::span<const std::byte> elf)
    : file_(elf), handle_(dlopen(file_.path().c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw Error(ErrorKind::kRun, "cannot load the kernels: ", dlerror());
}

NativeLibrary::~NativeLibrary() { dlclose(handle_); }

void* NativeLibrary::symbol(const std::string& name) const {
  void* address = dlsym(handle_, name.c_str());
  if (address == nullptr) throw Error(ErrorKind::kFormat, "the kernel ", name, " is missing");
  return address;
}

}  // namespace ferrule::vm
