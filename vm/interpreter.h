#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "vm/bytecode.h"
#include "vm/executable.h"
#include "vm/memory.h"
#include "vm/thread_pool.h"

namespace ferrule::vm {

/// Runs one call at a time, and keeps its registers, arena and scratch for the next.
class Interpreter {
 public:
  Interpreter(const Executable& executable, ThreadPool& pool);

  /// An interpreter that has thrown must not run again.
  std::vector<Tensor> run(const format::Function& function, std::span<const Tensor> inputs);

 private:
  using Words = std::span<const int64_t>;

  // Operands are consumed in order.
  int64_t word() { return *pc_++; }
  int64_t& integer() { return integers_[word()]; }
  Tensor& object() { return objects_[word()]; }
  Words list();

  template <typename Operation>
  void arithmetic(Operation operation);
  template <typename Predicate>
  void require(Predicate holds);

#define X(name, ...) void execute##name();
  FERRULE_OPCODES(X)
#undef X

  const Executable& executable_;
  std::span<const KernelFunction> kernels_;
  ThreadPool& pool_;

  const format::Function* function_ = nullptr;
  const int64_t* pc_ = nullptr;  ///< Null once the function has returned.
  std::vector<int64_t> integers_;
  /// A shape is a tensor without data; storage is a vector of bytes.
  std::vector<Tensor> objects_;
  std::vector<Tensor> results_;

  Pages arena_;
  bool arena_in_use_ = false;
  Pages scratch_;
  std::vector<void*> buffers_;
  std::vector<int64_t> sizes_;
  std::vector<Fault> faults_;
};

}  // namespace ferrule::vm
