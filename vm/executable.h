#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "vm/format_generated.h"
#include "vm/kernel_abi.h"
#include "vm/memory.h"
#include "vm/native_library.h"
#include "vm/tensor.h"

namespace ferrule::vm {

/// A compiled model: the bytes of a .fvm file, verified. Immutable, so threads and VMs share it.
class Executable {
 public:
  /// Runs none of the image's code.
  explicit Executable(Pages image);

  /// Errors name `path`.
  static std::shared_ptr<Executable> load(const std::filesystem::path& path);

  std::span<const std::byte> image() const { return image_.bytes(); }
  const format::Program& program() const { return *program_; }
  const format::Function& function(std::string_view name) const;
  const Tensor& weight(size_t position) const { return weights_[position]; }

  /// Loads the native code on first use. Throws if the host can run none of it.
  std::span<const KernelFunction> kernels() const;

 private:
  std::span<std::byte> bytes_of(const format::Extent& extent) const;
  void verify(const format::Function& function) const;

  Pages image_;
  std::span<std::byte> data_;
  const format::Program* program_;
  std::vector<Tensor> weights_;

  mutable std::mutex loading_;
  mutable std::unique_ptr<NativeLibrary> library_;
  mutable std::vector<KernelFunction> kernels_;
};

}  // namespace ferrule::vm
