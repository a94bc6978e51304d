#include "cpu/device/thread_scratch.h"

#include <vector>

#include "base/memory/memory_budget.h"
#include "base/os/system.h"
#include "base/threads/interruption.h"

namespace tenon::cpu {

float* thread_room(Room kind) {
  // A run that a heartbeat starts must leave the rooms of the interrupted one alone.
  thread_local std::vector<Memory>& rooms_by_depth = []() -> std::vector<Memory>& {
    const auto rooms = std::make_shared<std::vector<Memory>>();
    os::keep_until_thread_ends(rooms);
    return *rooms;
  }();
  const size_t depth = Interruption::depth();
  while (rooms_by_depth.size() <= depth) {
    const AccountScope of_no_model(nullptr);
    rooms_by_depth.push_back(allocate_host(2 * room_floats * sizeof(float)));
  }
  return static_cast<float*>(rooms_by_depth[depth].get()) + (kind == Room::gemm ? room_floats : 0);
}

}  // namespace tenon::cpu
