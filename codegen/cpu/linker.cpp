#include "codegen/cpu/linker.h"

#include <lld/Common/Driver.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>

#include <deque>
#include <mutex>

#include "ir/error.h"
#include "vm/error.h"
#include "vm/native_library.h"

LLD_HAS_DRIVER(elf)

namespace ferrule::codegen::cpu {

std::vector<std::byte> link_library(std::span<const std::vector<std::byte>> inputs,
                                    const std::string& soname) {
  // LLD renames its output into place, so that must be in a real folder.
  llvm::SmallString<128> output;
  if (const auto failure = llvm::sys::fs::createTemporaryFile("ferrule", "so", output)) {
    throw vm::Error(vm::ErrorKind::kResource, "cannot make a temporary file: ", failure.message());
  }
  const llvm::FileRemover remover(output);
  std::vector<std::string> words = {"ld.lld", "-shared", "--threads=1", "-soname",
                                    soname,   "-o",      output.c_str()};
  std::deque<vm::MemoryFile> files;
  for (const std::vector<std::byte>& input : inputs)
    words.push_back(files.emplace_back(input).path());
  std::vector<const char*> args;
  args.reserve(words.size());
  for (const std::string& word : words) args.push_back(word.c_str());

  std::string problems;
  llvm::raw_string_ostream log(problems);
  static std::mutex one_at_a_time;  // LLD has global state.
  const std::scoped_lock lock(one_at_a_time);
  if (lld::lldMain(args, log, log, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    throw ir::InternalError("the kernels did not link: {}", problems);
  }
  const auto library = llvm::MemoryBuffer::getFile(output);
  if (!library)
    throw ir::InternalError("the linked kernels are lost: {}", library.getError().message());
  const auto bytes = std::as_bytes(std::span((*library)->getBuffer()));
  return {bytes.begin(), bytes.end()};
}

}  // namespace ferrule::codegen::cpu
