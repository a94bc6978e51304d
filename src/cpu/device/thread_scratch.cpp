#include "cpu/device/thread_scratch.h"

#include <vector>

#include "base/memory/memory_budget.h"
#include "base/os/system.h"
#include "base/threads/interruption.h"

namespace tenon::cpu {

float* thread_scratch(ScratchKind kind) {
  // A run that a heartbeat starts must leave the rooms of the interrupted one alone.
  thread_local std::vector<Memory>& blocks_by_depth = []() -> std::vector<Memory>& {
    const auto blocks = std::make_shared<std::vector<Memory>>();
    os::keep_until_thread_ends(blocks);
    return *blocks;
  }();
  const size_t depth = Interruption::depth();
  while (blocks_by_depth.size() <= depth) {
    const AccountScope of_no_model(nullptr);
    blocks_by_depth.push_back(allocate_host(2 * thread_scratch_floats * sizeof(float)));
  }
  return static_cast<float*>(blocks_by_depth[depth].get()) +
         (kind == ScratchKind::gemm ? thread_scratch_floats : 0);
}

}  // namespace tenon::cpu
