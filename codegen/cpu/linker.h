#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace ferrule::codegen::cpu {

/// Links ELF objects and shared libraries into a shared library, in this process.
std::vector<std::byte> link_library(std::span<const std::vector<std::byte>> inputs,
                                    const std::string& soname);

}  // namespace ferrule::codegen::cpu
