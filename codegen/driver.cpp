#include "codegen/driver.h"

#include "codegen/bytecode_emitter.h"
#include "transforms/pipeline.h"
#include "vm/error.h"
#include "vm/virtual_machine.h"

namespace ferrule::codegen {
namespace {

using Weights = std::map<std::string, ir::Tensor>;

void require_runnable_on_cpu(const ir::Module& module) {
  if (module.find(ir::kEntryFunction) == nullptr) {
    throw ir::ProgramError("the module has no function @{}", ir::kEntryFunction);
  }
  const auto require = [](const ir::Expr& value) {
    if (value->type.as<ir::TensorType>() == nullptr) return;
    const ir::DeviceScope& device = value->tensor().device;
    if (device.placed() && device != ir::DeviceScope{ir::DeviceScope::Kind::kCpu}) {
      throw ir::ProgramError("'{}' is on {}, and the target is a CPU", value->name(), device.str());
    }
  };
  for (const ir::Function& function : module.functions)
    std::ranges::for_each(function.params, require);
  std::ranges::for_each(module.weights(), require);
}

vm::Pages write_program(const ir::Module& module, const cpu::Target& target,
                        const Weights& derived) {
  ProgramWriter program(module, target, derived);
  for (const ir::Function& function : module.functions) emit_function(function, program);
  return program.finish();
}

// Packs weights with the same kernels and VM that run models, built for this machine.
Weights derive_weights(const ir::Module& lowered) {
  Weights weights;
  const ir::Function* derivation = lowered.find(ir::kWeightsFunction);
  if (derivation == nullptr) return weights;

  const auto executable = std::make_shared<const vm::Executable>(
      write_program({{*derivation}}, cpu::find_target("cpu"), {}));
  std::vector<vm::Tensor> results;
  try {
    results = vm::VirtualMachine(executable, vm::ThreadPool::shared())
                  .run(executable->function(ir::kWeightsFunction), {});
  } catch (const vm::Error& error) {
    if (error.kind() != vm::ErrorKind::kInput) throw;
    throw ir::ProgramError("{}", error.what());  // With no inputs, the fault is the model's.
  }
  for (size_t i = 0; i < results.size(); ++i) {
    weights.emplace(
        derivation->result_names[i],
        ir::Tensor(derivation->body.results[i]->tensor().dtype, results[i].shape,
                   std::shared_ptr<const std::byte>(results[i].owner, results[i].data)));
  }
  return weights;
}

}  // namespace

vm::Pages compile(const ir::Module& module, std::string_view target,
                  std::string_view skipped_pass) {
  const cpu::Target& cpu = cpu::find_target(target);
  require_runnable_on_cpu(module);
  ir::Module lowered = transforms::lower(module, {}, skipped_pass);
  const Weights derived = derive_weights(lowered);
  std::erase_if(lowered.functions,
                [](const auto& function) { return function.name == ir::kWeightsFunction; });
  return write_program(lowered, cpu, derived);
}

}  // namespace ferrule::codegen
