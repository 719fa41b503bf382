#include "vm/executable.h"

#include "vm/bytecode.h"
#include "vm/error.h"
#include "vm/image.h"

namespace ferrule::vm {
namespace {

void expect(bool sound, std::string_view what) {
  if (!sound) throw Error(ErrorKind::kFormat, "it is damaged: ", what, " is not valid");
}

// FlatBuffers verifies the alignment of a vector's length, but not that of its elements.
bool is_aligned(const flatbuffers::Vector<int64_t>& words) {
  return words.size() == 0 || reinterpret_cast<uintptr_t>(words.Data()) % alignof(int64_t) == 0;
}

}  // namespace

Executable::Executable(Pages image) : image_(std::move(image)) {
  const ImageSections sections = open_image(image_.bytes());
  data_ = sections.data;
  const auto* metadata = reinterpret_cast<const uint8_t*>(sections.metadata.data());
  expect(sections.metadata.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "the size of the metadata");
  flatbuffers::Verifier verifier(metadata, sections.metadata.size());
  expect(format::VerifyProgramBuffer(verifier), "the metadata");
  program_ = format::GetProgram(metadata);

  for (const format::Weight* weight : *program_->weights()) {
    const auto bytes = bytes_of(*weight->data());
    expect(weight->type() <= ElementType::MAX && is_aligned(*weight->shape()), "a weight's type");
    weights_.push_back(
        {weight->type(), {weight->shape()->begin(), weight->shape()->end()}, bytes.data()});
    expect(byte_count(weight->type(), weights_.back().shape) == std::ssize(bytes),
           "a weight's size");
  }
  for (const format::Library* library : *program_->libraries()) bytes_of(*library->data());
  for (const format::Function* function : *program_->functions()) verify(*function);
}

std::shared_ptr<Executable> Executable::load(const std::filesystem::path& path) {
  try {
    return std::make_shared<Executable>(read_image(path));
  } catch (const Error& error) {
    throw Error(error.kind(), "cannot load ", path.string(), ": ", error.what());
  }
}

std::span<std::byte> Executable::bytes_of(const format::Extent& extent) const {
  expect(extent.offset() % kAlignment == 0 && extent.offset() <= data_.size() &&
             extent.size() <= data_.size() - extent.offset(),
         "an offset");
  return data_.subspan(extent.offset(), extent.size());
}

void Executable::verify(const format::Function& function) const {
  const uint64_t symbols = function.symbols()->size();
  const uint64_t inputs = function.inputs()->size();
  // Each register is an input, a symbol, or named by some word of code.
  const uint64_t words = function.code()->size();
  expect(symbols <= function.integer_registers() &&
             function.integer_registers() <= symbols + words &&
             inputs <= function.object_registers() && function.object_registers() <= inputs + words,
         "a register count");
  for (const auto* parameters : {function.inputs(), function.outputs()}) {
    for (const format::Parameter* parameter : *parameters) {
      expect(parameter->type() <= ElementType::MAX, "a parameter's type");
      for (const format::Size* size : *parameter->shape()) {
        expect(size->symbol() < static_cast<int64_t>(symbols), "a parameter's shape");
      }
    }
  }
  for (const format::CheckSite* check : *function.checks()) {
    for (const uint32_t symbol : *check->symbols()) expect(symbol < symbols, "a check");
  }
  for (const format::LaunchSite* launch : *function.launches()) {
    expect(launch->kernel() < program_->kernels()->size(), "a kernel's number");
  }
  expect(is_aligned(*function.code()), "the place of the bytecode");
  verify_bytecode(*program_, function);
}

const format::Function& Executable::function(std::string_view name) const {
  for (const format::Function* function : *program_->functions()) {
    if (function->name()->string_view() == name) return *function;
  }
  throw Error(ErrorKind::kInput, "the model has no function '", name, "'");
}

std::span<const KernelFunction> Executable::kernels() const {
  const std::scoped_lock lock(loading_);
  if (library_ != nullptr) return kernels_;
  std::string targets;
  for (const format::Library* candidate : *program_->libraries()) {
    targets += (targets.empty() ? "" : " or ") + candidate->target()->str();
    if (!host_supports(candidate->target()->string_view())) continue;

    auto library = std::make_unique<NativeLibrary>(bytes_of(*candidate->data()));
    kernels_.clear();
    for (const auto* name : *program_->kernels()) {
      kernels_.push_back(reinterpret_cast<KernelFunction>(library->symbol(name->str())));
    }
    library_ = std::move(library);
    return kernels_;
  }
  throw Error(ErrorKind::kIncompatible, "the model was compiled for ", targets,
              ", which this CPU cannot run");
}

}  // namespace ferrule::vm
