#include "vm/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <latch>

#include "support/errors.h"
#include "vm/error.h"

namespace ferrule::vm {
namespace {

// Whether each task ran once, and no two ranges at a time had one thread number. The counts are
// plain integers, so that a thread sanitizer sees any ordering that the pool fails to give.
bool covers(ThreadPool& pool, int64_t tasks, int64_t grain) {
  std::vector<int> runs(tasks);
  std::vector<std::atomic<bool>> occupied(pool.size());
  std::atomic<bool> clashed = false;
  pool.run(tasks, grain, [&](int thread, int64_t begin, int64_t end) {
    if (occupied.at(thread).exchange(true)) clashed = true;
    for (int64_t task = begin; task < end; ++task) ++runs.at(task);
    occupied.at(thread) = false;
  });
  return !clashed && std::ranges::count(runs, 1) == tasks;
}

TEST(ThreadPool, RunsEveryTaskExactlyOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (const int64_t tasks : {0, 1, 2, 7, 64, 1001, 20'000}) {
      for (const int64_t grain : {0, 1, 3, 500}) {
        EXPECT_TRUE(covers(pool, tasks, grain)) << threads << ' ' << tasks << ' ' << grain;
      }
    }
  }
}

TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch all_here(3);
    std::array<std::thread::id, 3> runners;
    pool.run(3, 1, [&](int /*thread*/, int64_t task, int64_t /*end*/) {
      runners.at(task) = std::this_thread::get_id();
      all_here.arrive_and_wait();
    });
    EXPECT_EQ(std::ranges::count(runners, std::this_thread::get_id()), 1);
  }
}

TEST(ThreadPool, ServesCallersThatComeAtOnce) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int64_t tasks = 0; tasks < 500; ++tasks) EXPECT_TRUE(covers(pool, tasks, 1));
    });
  }
}

// Forking straight after a job catches workers in every state.
TEST(ThreadPool, AForkedChildCanUseAndDestroyIt) {
  auto pool = std::make_unique<ThreadPool>(4);
  for (int round = 0; round < 50; ++round) {
    ASSERT_TRUE(covers(*pool, 100, 1));
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      const bool covered = covers(*pool, 100, 1);
      pool.reset();
      _exit(covered ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(ThreadPool, TheSharedPoolLivesAsLongAsItsUsers) {
  auto pool = ThreadPool::shared();
  EXPECT_EQ(ThreadPool::shared(), pool);
  const std::weak_ptr<ThreadPool> observer = pool;
  pool.reset();
  EXPECT_TRUE(observer.expired());
}

TEST(ThreadPool, RefusesASenselessSize) {
  for (const int threads : {-1, 0, ThreadPool::kMaxThreads + 1}) {
    EXPECT_EQ(test::message_of<Error>([&] { const ThreadPool pool(threads); }),
              concatenate("threads must be from 1 to 1024, not ", threads));
  }
}

}  // namespace
}  // namespace ferrule::vm
