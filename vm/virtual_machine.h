#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "vm/executable.h"
#include "vm/interpreter.h"
#include "vm/signature.h"
#include "vm/state.h"
#include "vm/thread_pool.h"

namespace ferrule::vm {

/// Runs an executable. Any number of threads may call it at once; each call has its own memory.
class VirtualMachine {
 public:
  /// Loads the executable's native code. No call may hold more than `memory_limit` bytes.
  VirtualMachine(std::shared_ptr<const Executable> executable, std::shared_ptr<ThreadPool> pool,
                 int64_t memory_limit = default_memory_limit());

  const Executable& executable() const { return *executable_; }
  int threads() const { return pool_->size(); }

  /// For a function of tensors alone; any other takes an Invocation. Inputs are only read. The
  /// results own their memory, and share it with nothing.
  std::vector<Tensor> run(const format::Function& function, std::span<const Tensor> inputs,
                          const Cancellation& cancellation = {}, State* state = nullptr);

  /// Gives back the memory that is kept for later calls. Calls in progress keep theirs.
  void trim();

 private:
  friend class Invocation;

  /// All that one call needs, kept so that the next allocates none of it.
  struct Workspace {
    Workspace(const Executable& executable, ThreadPool& pool) : interpreter(executable, pool) {}

    Interpreter interpreter;
    InputMatcher matcher;
    std::vector<Ref<>> values;
  };

  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<ThreadPool> pool_;
  int64_t memory_limit_;
  std::mutex mutex_;
  std::list<Workspace> idle_;  ///< A list, so that giving one back cannot fail.
};

/// One call from the host, which builds the inputs in `heap()`, runs, reads the outputs, and
/// commits. It may give up at any point.
class Invocation {
 public:
  Invocation(VirtualMachine& machine, const Routine& routine, const Cancellation& cancellation,
             State* state);
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;
  ~Invocation();

  Heap& heap() { return workspace().interpreter.heap(); }
  Watchdog& watchdog() { return workspace().interpreter.watchdog(); }
  InputMatcher& matcher() { return workspace().matcher; }

  /// Each input but the state's must be set, to a value that `matcher()` has accepted.
  void set_input(size_t position, Ref<> value) { workspace().values[position] = std::move(value); }
  void run();
  Object* output(size_t position) { return workspace().values[position].get(); }
  /// Advances the state, if there is one. Throws instead if the call is past its timeout.
  void commit();

 private:
  VirtualMachine::Workspace& workspace() { return borrowed_.front(); }

  VirtualMachine& machine_;
  const Routine& routine_;
  std::optional<State::Lease> state_;
  std::list<VirtualMachine::Workspace> borrowed_;  ///< Exactly one.
};

}  // namespace ferrule::vm
