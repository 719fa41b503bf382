#include "vm/virtual_machine.h"

namespace ferrule::vm {

VirtualMachine::VirtualMachine(std::shared_ptr<const Executable> executable,
                               std::shared_ptr<ThreadPool> pool)
    : executable_(std::move(executable)), pool_(std::move(pool)) {
  give_back(borrow());
}

std::vector<Tensor> VirtualMachine::run(const format::Function& function,
                                        std::span<const Tensor> inputs) {
  // An interpreter whose call fails is dropped, and with it any outsized arena.
  std::unique_ptr<Interpreter> interpreter = borrow();
  std::vector<Tensor> results = interpreter->run(function, inputs);
  give_back(std::move(interpreter));
  return results;
}

std::unique_ptr<Interpreter> VirtualMachine::borrow() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Interpreter>(*executable_, *pool_);
  std::unique_ptr<Interpreter> interpreter = std::move(idle_.back());
  idle_.pop_back();
  return interpreter;
}

void VirtualMachine::give_back(std::unique_ptr<Interpreter> interpreter) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(interpreter));
}

}  // namespace ferrule::vm
