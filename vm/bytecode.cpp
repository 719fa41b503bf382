#include "vm/bytecode.h"

#include <algorithm>
#include <iomanip>

#include "vm/error.h"
#include "vm/tensor.h"

namespace ferrule::vm {
namespace {

using enum OperandKind;

bool is_list(OperandKind kind) { return kind == kIntegers || kind == kObjects; }

struct Instruction {
  Opcode opcode;
  std::vector<std::span<const int64_t>> operands;

  const OpcodeInfo& info() const { return opcodes()[static_cast<size_t>(opcode)]; }
};

[[noreturn]] void reject(const format::Function& function, std::string_view why) {
  throw Error(ErrorKind::kFormat, "the bytecode of '", function.name()->str(), "' ", why);
}

std::vector<Instruction> decode(const format::Function& function) {
  std::span<const int64_t> code(function.code()->data(), function.code()->size());
  const auto take = [&](uint64_t count) {
    if (count > code.size()) reject(function, "ends inside an instruction");
    const auto words = code.first(count);
    code = code.subspan(count);
    return words;
  };
  std::vector<Instruction> instructions;
  while (!code.empty()) {
    const auto opcode = static_cast<uint64_t>(take(1)[0]);
    if (opcode >= opcodes().size()) reject(function, "has an unknown opcode");
    Instruction& instruction =
        instructions.emplace_back(Instruction{static_cast<Opcode>(opcode), {}});
    for (const OperandKind kind : instruction.info().operands) {
      instruction.operands.push_back(take(is_list(kind) ? take(1)[0] : 1));
    }
  }
  return instructions;
}

bool in_range(OperandKind kind, uint64_t word, const format::Program& program,
              const format::Function& function) {
  switch (kind) {
    case kInteger:
    case kIntegers: return word < function.integer_registers();
    case kObject:
    case kObjects: return word < function.object_registers();
    case kImmediate: return true;
    case kElementType: return word <= static_cast<uint64_t>(ElementType::MAX);
    case kWeight: return word < program.weights()->size();
    case kCheckSite: return word < function.checks()->size();
    case kLaunchSite: return word < function.launches()->size();
  }
  return false;
}

std::string spell(OperandKind kind, int64_t word, const format::Program& program,
                  const format::Function& function) {
  const auto position = static_cast<flatbuffers::uoffset_t>(word);
  switch (kind) {
    case kInteger:
    case kIntegers: return concatenate('i', word);
    case kObject:
    case kObjects: return concatenate('r', word);
    case kImmediate: return std::to_string(word);
    case kElementType: return std::string(name(static_cast<ElementType>(word)));
    case kWeight: return "$" + program.weights()->Get(position)->name()->str();
    case kCheckSite:
      return concatenate('(', function.checks()->Get(position)->condition()->str(), ')');
    case kLaunchSite:
      return program.kernels()->Get(function.launches()->Get(position)->kernel())->str();
  }
  return {};
}

}  // namespace

std::span<const OpcodeInfo> opcodes() {
  static const std::vector<OpcodeInfo> table = {
#define X(name, ...) {#name, {__VA_ARGS__}},
      FERRULE_OPCODES(X)
#undef X
  };
  return table;
}

void encode(Opcode opcode, std::initializer_list<Operand> operands, std::vector<int64_t>& code) {
  const auto& kinds = opcodes()[static_cast<size_t>(opcode)].operands;
  if (kinds.size() != operands.size()) throw std::logic_error("wrong number of operands");
  code.push_back(static_cast<int64_t>(opcode));
  auto kind = kinds.begin();
  for (const Operand& operand : operands) {
    if (is_list(*kind++)) code.push_back(std::ssize(operand.words));
    code.insert(code.end(), operand.words.begin(), operand.words.end());
  }
}

void verify_bytecode(const format::Program& program, const format::Function& function) {
  const std::vector<Instruction> instructions = decode(function);
  for (const Instruction& instruction : instructions) {
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const bool valid = std::ranges::all_of(instruction.operands[i], [&](int64_t word) {
        return in_range(instruction.info().operands[i], word, program, function);
      });
      if (!valid) reject(function, concatenate("has a bad operand of ", instruction.info().name));
    }
    if (instruction.opcode == Opcode::kReturn &&
        instruction.operands[0].size() != function.outputs()->size()) {
      reject(function, "returns the wrong number of results");
    }
  }
  if (instructions.empty() || instructions.back().opcode != Opcode::kReturn) {
    reject(function, "does not end in a return");
  }
}

std::string disassemble(const format::Program& program, const format::Function& function) {
  std::ostringstream text;
  for (const Instruction& instruction : decode(function)) {
    text << std::left << std::setw(17) << instruction.info().name;
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const OperandKind kind = instruction.info().operands[i];
      text << (i == 0 ? "" : ", ") << (is_list(kind) ? "[" : "");
      const char* separator = "";
      for (const int64_t word : instruction.operands[i]) {
        text << std::exchange(separator, ", ") << spell(kind, word, program, function);
      }
      text << (is_list(kind) ? "]" : "");
    }
    text << '\n';
  }
  return text.str();
}

}  // namespace ferrule::vm
