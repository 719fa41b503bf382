#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "vm/executable.h"
#include "vm/interpreter.h"
#include "vm/thread_pool.h"

namespace ferrule::vm {

/// Runs an executable. Any number of threads may call it at once; each call has its own state.
class VirtualMachine {
 public:
  /// Loads the executable's native code.
  VirtualMachine(std::shared_ptr<const Executable> executable, std::shared_ptr<ThreadPool> pool);

  const Executable& executable() const { return *executable_; }
  int threads() const { return pool_->size(); }

  /// Inputs are only read. The results own their memory, and share it with nothing.
  std::vector<Tensor> run(const format::Function& function, std::span<const Tensor> inputs);

 private:
  std::unique_ptr<Interpreter> borrow();
  void give_back(std::unique_ptr<Interpreter> interpreter);

  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<ThreadPool> pool_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Interpreter>> idle_;
};

}  // namespace ferrule::vm
