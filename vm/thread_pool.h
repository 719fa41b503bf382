#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "vm/memory.h"

namespace ferrule::vm {

/// Runs ranges of tasks on the calling thread and its workers.
///
/// Each thread starts on its own contiguous share, so from one kernel to the next it meets the same
/// rows in its own cache, and then takes from the others'. No one ever waits for a worker to
/// arrive: if workers are asleep or descheduled, or lost in a fork, the caller does their share.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  /// Must not throw. `thread` is below `size()`, and no two running calls have the same one.
  using Job = std::function<void(int thread, int64_t begin, int64_t end)>;

  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// How many cores the process may run on.
  static int usable_cores();

  /// The pool with one thread for each of those, made on first use.
  static std::shared_ptr<ThreadPool> shared();

  int size() const { return static_cast<int>(shares_.size()); }

  /// Returns once `job` has covered every task, in ranges of at least `grain` where it can. While
  /// the pool serves one caller, another runs its job alone.
  void run(int64_t tasks, int64_t grain, const Job& job);

 private:
  struct alignas(kAlignment) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  // What a forked child must leave alone, as the threads are not there to be joined.
  struct Workers {
    std::vector<std::thread> threads;
    std::mutex mutex;
    std::condition_variable wake;
  };

  void stop();
  void serve(int thread);
  bool await_job(uint64_t& epoch);
  void take_tasks(int thread);

  std::vector<Share> shares_;
  std::unique_ptr<Workers> workers_;
  pid_t process_;
  std::atomic<bool> busy_ = false;

  alignas(kAlignment) std::atomic<uint64_t> epoch_ = 0;  ///< Odd while a job is open.
  const Job* job_ = nullptr;
  int64_t grain_ = 1;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleeping_ = 0;

  alignas(kAlignment) std::atomic<int> working_ = 0;
};

}  // namespace ferrule::vm
