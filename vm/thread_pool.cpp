#include "vm/thread_pool.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <system_error>

#include "vm/error.h"

namespace ferrule::vm {
namespace {

// Long enough to bridge the gap between kernels and between back-to-back calls.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsBetweenYields = 256;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

// Spins briefly. Failing that, yields: the thread it waits for may need this core.
template <typename Predicate>
bool poll(Predicate ready) {
  for (int spin = 0; spin < kSpinsBetweenYields; ++spin) {
    if (ready()) return true;
    relax();
  }
  std::this_thread::yield();
  return false;
}

int checked_size(int threads) {
  if (threads >= 1 && threads <= ThreadPool::kMaxThreads) return threads;
  throw Error(ErrorKind::kInput, "threads must be from 1 to ", ThreadPool::kMaxThreads, ", not ",
              threads);
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : shares_(checked_size(threads)), workers_(std::make_unique<Workers>()), process_(getpid()) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_->threads.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw Error(ErrorKind::kResource, "cannot start ", threads, " threads: ", error.what());
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() == process_) {
    stop();
  } else {
    [[maybe_unused]] const Workers* abandoned = workers_.release();
  }
}

void ThreadPool::stop() {
  {
    const std::scoped_lock lock(workers_->mutex);
    stopping_ = true;
  }
  workers_->wake.notify_all();
  for (std::thread& thread : workers_->threads) thread.join();
}

int ThreadPool::usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
}

std::shared_ptr<ThreadPool> ThreadPool::shared() {
  static std::mutex mutex;
  static std::weak_ptr<ThreadPool> current;
  const std::scoped_lock lock(mutex);
  auto pool = current.lock();
  if (pool == nullptr || pool->process_ != getpid()) {
    pool = std::make_shared<ThreadPool>(usable_cores());
    current = pool;
  }
  return pool;
}

void ThreadPool::run(int64_t tasks, int64_t grain, const Job& job) {
  if (size() == 1 || tasks < 2 * grain || busy_.exchange(true, std::memory_order_acquire)) {
    job(0, 0, tasks);
    return;
  }
  job_ = &job;
  grain_ = std::max<int64_t>(grain, 1);
  const auto boundary = [&](int thread) {
    return tasks / size() * thread + std::min<int64_t>(thread, tasks % size());
  };
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].next.store(boundary(thread), std::memory_order_relaxed);
    shares_[thread].end = boundary(thread + 1);
  }
  ++epoch_;
  if (sleeping_ > 0 && getpid() == process_) {
    {
      const std::scoped_lock after_any_sleeper_has_begun_to_wait(workers_->mutex);
    }
    workers_->wake.notify_all();
  }
  take_tasks(0);
  ++epoch_;
  while (!poll([&] { return working_ == 0; })) {
    if (getpid() != process_) working_ = 0;  // A worker was counted in at the moment of a fork.
  }
  busy_.store(false, std::memory_order_release);
}

void ThreadPool::serve(int thread) {
  for (uint64_t epoch = 0; await_job(epoch);) {
    // Either the caller sees this count before it returns, or this thread sees the job closed.
    ++working_;
    if (epoch_ == epoch) take_tasks(thread);
    --working_;
  }
}

// Waits for a job other than that of `epoch`, and updates it. False means stop.
bool ThreadPool::await_job(uint64_t& epoch) {
  const uint64_t finished = epoch;
  const auto ready = [&] {
    epoch = epoch_;
    return stopping_ || (epoch % 2 == 1 && epoch != finished);
  };
  auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!poll(ready)) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    std::unique_lock lock(workers_->mutex);
    ++sleeping_;
    if (!ready()) workers_->wake.wait(lock);
    --sleeping_;
    deadline = std::chrono::steady_clock::now() + kSpinTime;
  }
  return !stopping_;
}

void ThreadPool::take_tasks(int thread) {
  for (int offset = 0; offset < size(); ++offset) {
    Share& share = shares_[(thread + offset) % size()];
    int64_t begin = share.next.load(std::memory_order_relaxed);
    while (begin < share.end) {
      // Ranges shrink as a share runs out, so threads finish together.
      const int64_t end = std::min(share.end, begin + std::max(grain_, (share.end - begin) / 4));
      if (share.next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) {
        (*job_)(thread, begin, end);
        begin = end;
      }
    }
  }
}

}  // namespace ferrule::vm
