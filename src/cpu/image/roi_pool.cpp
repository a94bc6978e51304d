#include "base/threads/thread_pool.h"
#include "cpu/device/steps.h"
#include "primitives/reference.h"

namespace tenon::cpu {

/// The plain kernel's loops run along the channels, so the compiler vectorises them.
Step prepare(const Machine& machine, const RoiPool& pool, const Operation& operation) {
  return {[&](const Launch& launch) {
    parallel_for(machine.threads, operation.output().shape[0], [&](int64_t region, int) {
      reference::run_rows(pool, operation, launch.addresses, region, region + 1);
    });
  }};
}

}  // namespace tenon::cpu
