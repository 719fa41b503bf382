#pragma once

#include <flatbuffers/flatbuffers.h>

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/cpu/native_code.h"
#include "ir/expr.h"
#include "vm/image.h"

namespace ferrule::codegen {

inline vm::format::ElementType element_type(ir::DType dtype) {
  static_assert(static_cast<int>(ir::DType::kF64) ==
                static_cast<int>(vm::format::ElementType::F64));
  return static_cast<vm::format::ElementType>(dtype);
}

/// Collects what the functions of a file share, each weight and kernel only once, and writes it.
class ProgramWriter {
 public:
  /// `derived` gives data to weights that have none, and must outlive this.
  ProgramWriter(const cpu::Target& target, const std::map<std::string, ir::Tensor>& derived)
      : target_(target), derived_(derived) {}

  const cpu::Target& target() const { return target_; }
  flatbuffers::FlatBufferBuilder& metadata() { return metadata_; }

  // Each gives a position in the file's list.
  int64_t add_weight(const ir::Expr& constant);
  uint32_t add_kernel(Block body);

  void add_function(flatbuffers::Offset<vm::format::Function> function) {
    functions_.push_back(function);
  }

  /// Compiles the kernels.
  vm::Pages finish(const std::map<std::string, std::string>& properties);

 private:
  const cpu::Target& target_;
  const std::map<std::string, ir::Tensor>& derived_;
  flatbuffers::FlatBufferBuilder metadata_;
  vm::ImageWriter image_;

  std::vector<flatbuffers::Offset<vm::format::Function>> functions_;
  std::vector<flatbuffers::Offset<vm::format::Weight>> weights_;
  std::unordered_map<ir::Expr, int64_t> weight_positions_;
  std::vector<cpu::NamedKernel> kernels_;
  std::unordered_map<std::string, uint32_t> kernel_positions_;  ///< By text.
};

}  // namespace ferrule::codegen
