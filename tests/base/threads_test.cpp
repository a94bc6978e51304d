#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <thread>

#include "../temporary_folder.h"
#include "base/os/files.h"
#include "base/os/processor.h"
#include "base/threads/thread_pool.h"

namespace tenon {
namespace {

/// True if each task ran once, and no two threads held one slot at a time.
bool shares_out_properly(int threads, int64_t count) {
  std::vector<std::atomic<int>> runs(count);
  std::vector<std::atomic<int>> holders(threads);
  std::atomic<bool> clashed = false;
  parallel_for(threads, count, [&](int64_t task, int slot) {
    if (++holders.at(slot) > 1) {
      clashed = true;
    }
    ++runs[task];
    --holders[slot];
  });
  return !clashed && std::count(runs.begin(), runs.end(), 1) == count;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (int round = 0; round < 2000; ++round) {
    ASSERT_TRUE(shares_out_properly(1 + round % 5, round % 97));
  }
}

TEST(ThreadPool, ServesManyCallers) {
  std::atomic<int> failures = 0;
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 300; ++round) {
        failures += shares_out_properly(2 + round % 23, 500) ? 0 : 1;
      }
    });
  }
  callers.clear();
  EXPECT_EQ(failures, 0);
}

TEST(ThreadPool, DealsTheWorkersOutAmongItsCallers) {
  constexpr int callers = 3;
  constexpr int share = 4;
  const int threads = std::max(callers * share, available_cores());
  std::barrier all_callers(callers);
  std::atomic<int> arrived = 0;
  const auto call = [&] {
    const TeamScope scope;
    parallel_for(threads, 2, [](int64_t, int) {});
    all_callers.arrive_and_wait();
    // Each task waits for all the others, so this ends only if each caller has its share at once.
    parallel_for(threads, share, [&](int64_t, int) {
      ++arrived;
      while (arrived < callers * share) {
        std::this_thread::yield();
      }
    });
    all_callers.arrive_and_wait();
    parallel_for(threads, 1000, [&](int64_t, int slot) { EXPECT_LE(slot, threads / callers); });
    all_callers.arrive_and_wait();
  };
  std::vector<std::jthread> running(callers);
  std::ranges::generate(running, [&] { return std::jthread(call); });
  running.clear();
  EXPECT_EQ(arrived, callers * share);
}

TEST(ThreadPool, ATaskMayHaveTasksOfItsOwn) {
  std::atomic<int> failures = 0;
  parallel_for(4, 50, [&](int64_t, int) { failures += shares_out_properly(4, 20) ? 0 : 1; });
  EXPECT_EQ(failures, 0);
}

TEST(ThreadPool, WakesSleepingWorkers) {
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    // Each task waits for the others, so this ends only if three threads take part.
    std::atomic<int> arrived = 0;
    parallel_for(3, 3, [&](int64_t, int) {
      ++arrived;
      while (arrived < 3) {
        std::this_thread::yield();
      }
    });
    EXPECT_EQ(arrived, 3);
  }
}

TEST(ThreadPool, PassesOnAnExceptionAndStillWorks) {
  const auto throw_late = [](int64_t task, int) {
    if (task == 900) {
      throw std::range_error("late");
    }
  };
  EXPECT_THROW(parallel_for(4, 1000, throw_late), std::range_error);
  EXPECT_TRUE(shares_out_properly(4, 1000));
}

class CgroupQuota : public testing::Test {
 protected:
  void write(const std::string& file, std::string_view text) const {
    std::filesystem::create_directories((mount_.path() / file).parent_path());
    write_file_atomically(mount_.path() / file, {text});
  }
  std::optional<int> quota(std::string_view membership) const {
    return cgroup_core_quota(membership, mount_.path());
  }

 private:
  TemporaryFolder mount_;
};

TEST_F(CgroupQuota, Version2TakesTheTightestAncestor) {
  write("cpu.max", "max 100000\n");
  write("pod/cpu.max", "250000 100000\n");
  write("pod/app/cpu.max", "800000 100000\n");
  EXPECT_EQ(quota("0::/pod/app\n"), 3);
  EXPECT_EQ(quota("0::/\n"), std::nullopt);
}

TEST_F(CgroupQuota, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota("5:cpuset:/docker/1\n4:cpu,cpuacct:/docker/1\n"), 1);
  write("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(quota("4:cpu,cpuacct:/docker/1\n"), std::nullopt);
}

}  // namespace
}  // namespace tenon
