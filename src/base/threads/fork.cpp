#include "base/threads/fork.h"

#include <array>
#include <atomic>

#include "base/os/system.h"

namespace tenon {
namespace {

struct alignas(64) LoneMutex : std::mutex {};

std::array<LoneMutex, 32> mutexes;
std::atomic<int> generation = 0;

void lock_all() {
  for (std::mutex& mutex : mutexes) {
    mutex.lock();
  }
}

void unlock_all() {
  for (std::mutex& mutex : mutexes) {
    mutex.unlock();
  }
}

void watch_forks() {
  [[maybe_unused]] static const bool is_watching = [] {
    os::call_around_fork(lock_all, unlock_all);
    os::call_in_forked_child([] { ++generation; });
    return true;
  }();
}

}  // namespace

std::mutex& fork_safe_mutex() {
  static std::atomic<std::size_t> handed_out = 0;
  watch_forks();
  return mutexes[handed_out++ % mutexes.size()];
}

int fork_generation() {
  watch_forks();
  return generation;
}

}  // namespace tenon
