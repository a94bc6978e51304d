#include "cpu/device/machine.h"

namespace tenon::cpu {
namespace {

/// What the caller is spared must outweigh handing it over and moving its data between caches.
constexpr double sharing_cycles = 12000;
/// All threads are handed their work at once, so each further one is cheap.
constexpr double cycles_per_thread = 4000;

/// More than one, so that a thread that is held up can be helped out.
constexpr int64_t ranges_per_thread = 4;
/// A run can be stopped between ranges, whose cost may be underestimated many times over: in a
/// virtual machine, a copy into fresh pages takes a hundred times as long as one in the cache.
constexpr double most_cycles_per_range = 4e5;

}  // namespace

int Machine::threads_for(double cycles) const {
  if (cycles - cycles / threads < sharing_cycles) {
    return 1;
  }
  return static_cast<int>(std::clamp<double>(cycles / cycles_per_thread, 1, threads));
}

void Machine::for_ranges(int64_t count, double cycles_per_item,
                         FunctionRef<void(int64_t, int64_t, int)> work) const {
  const double cycles = static_cast<double>(count) * cycles_per_item;
  const int used = threads_for(cycles);
  const auto fewest = static_cast<int64_t>(std::min(cycles / most_cycles_per_range, 1e5));
  const int64_t ranges =
      std::min(count, std::max(fewest, used == 1 ? 1 : used * ranges_per_thread));
  parallel_for(used, ranges, [&](int64_t range, int slot) {
    work(count * range / ranges, count * (range + 1) / ranges, slot);
  });
}

}  // namespace tenon::cpu
