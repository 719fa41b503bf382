#include "codegen/program_writer.h"

namespace ferrule::codegen {

namespace format = vm::format;

ProgramWriter::ProgramWriter(const ir::Module& module, const cpu::Target& target,
                             const std::map<std::string, ir::Tensor>& derived)
    : module_(module), target_(target), derived_(derived), interfaces_(module, metadata_) {
  for (const ir::Function& function : module.functions)
    function_numbers_.emplace(function.name, function_numbers_.size());
}

int64_t ProgramWriter::add_weight(const ir::Expr& constant) {
  const auto [position, is_new] = weight_positions_.emplace(constant, std::ssize(weights_));
  if (!is_new) return position->second;

  const auto& [name, own_data] = std::get<ir::Constant>(constant->form);
  if (!own_data && !derived_.contains(name))
    throw ir::ProgramError("weight '{}' has no data", name);
  const ir::Tensor& data = own_data ? *own_data : derived_.at(name);
  const format::Extent extent = image_.add(data.bytes());
  const auto text = metadata_.CreateString(name);
  weights_.push_back(format::CreateWeight(metadata_, text, element_type(data.dtype()),
                                          metadata_.CreateVector(data.shape()), &extent));
  return position->second;
}

uint32_t ProgramWriter::add_kernel(Block body) {
  const auto [position, is_new] = kernel_positions_.emplace(print(body), kernels_.size());
  if (is_new) kernels_.push_back({fmt::format("kernel_{}", position->second), std::move(body)});
  return position->second;
}

vm::Pages ProgramWriter::finish() {
  const auto data_types = interfaces_.data_types();
  const std::vector<std::byte> code = cpu::build_library(kernels_, target_);
  const format::Extent extent = image_.add(code);
  const std::vector libraries = {
      format::CreateLibrary(metadata_, metadata_.CreateString(target_.name), &extent)};

  std::vector<flatbuffers::Offset<flatbuffers::String>> names;
  names.reserve(kernels_.size());
  for (const cpu::NamedKernel& kernel : kernels_)
    names.push_back(metadata_.CreateString(kernel.name));
  std::vector<flatbuffers::Offset<format::Property>> pairs;
  for (const auto& [key, value] : module_.metadata) {
    const auto key_text = metadata_.CreateString(key);
    pairs.push_back(format::CreateProperty(metadata_, key_text, metadata_.CreateString(value)));
  }
  metadata_.Finish(format::CreateProgramDirect(metadata_, &functions_, &weights_, &names,
                                               &libraries, &pairs, &data_types));
  return image_.finish({metadata_.GetBufferPointer(), metadata_.GetSize()});
}

}  // namespace ferrule::codegen
