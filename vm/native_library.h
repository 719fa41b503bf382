#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace ferrule::vm {

/// Whether this machine runs code for `target`: x86-64, x86-64-v3, x86-64-v4 or aarch64.
bool host_supports(std::string_view target);

/// A file that lives in memory, for interfaces that take only paths.
class MemoryFile {
 public:
  explicit MemoryFile(std::span<const std::byte> contents);
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  std::string path() const;

 private:
  int descriptor_;
};

/// An ELF shared library, loaded from memory.
class NativeLibrary {
 public:
  explicit NativeLibrary(std::span<const std::byte> elf);
  NativeLibrary(const NativeLibrary&) = delete;
  NativeLibrary& operator=(const NativeLibrary&) = delete;
  ~NativeLibrary();

  void* symbol(const std::string& name) const;

 private:
  // Open for as long as the library is loaded: dlopen knows libraries by path, and would answer a
  // reused descriptor number with this one.
  MemoryFile file_;
  void* handle_;
};

}  // namespace ferrule::vm
