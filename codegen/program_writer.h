#pragma once

#include <flatbuffers/flatbuffers.h>

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/cpu/native_code.h"
#include "codegen/interface_writer.h"
#include "ir/expr.h"
#include "vm/image.h"

namespace ferrule::codegen {

/// Collects what the functions of a file share, each weight and kernel only once, and writes it.
class ProgramWriter {
 public:
  /// The functions of `module` must be added in order. `derived` gives data to weights that have
  /// none.
  ProgramWriter(const ir::Module& module, const cpu::Target& target,
                const std::map<std::string, ir::Tensor>& derived);

  const cpu::Target& target() const { return target_; }
  flatbuffers::FlatBufferBuilder& metadata() { return metadata_; }

  InterfaceWriter& interfaces() { return interfaces_; }

  // Each gives a position in the file's list.
  int64_t function_number(const std::string& name) const { return function_numbers_.at(name); }
  int64_t add_weight(const ir::Expr& constant);
  uint32_t add_kernel(Block body);

  void add_function(flatbuffers::Offset<vm::format::Function> function) {
    functions_.push_back(function);
  }

  /// Compiles the kernels.
  vm::Pages finish();

 private:
  const ir::Module& module_;
  const cpu::Target& target_;
  const std::map<std::string, ir::Tensor>& derived_;
  flatbuffers::FlatBufferBuilder metadata_;
  InterfaceWriter interfaces_;
  vm::ImageWriter image_;
  std::unordered_map<std::string, int64_t> function_numbers_;

  std::vector<flatbuffers::Offset<vm::format::Function>> functions_;
  std::vector<flatbuffers::Offset<vm::format::Weight>> weights_;
  std::unordered_map<ir::Expr, int64_t> weight_positions_;
  std::vector<cpu::NamedKernel> kernels_;
  std::unordered_map<std::string, uint32_t> kernel_positions_;  ///< By text.
};

}  // namespace ferrule::codegen
