#include "cpu/thread_room.h"

#include "base/memory.h"

namespace tenon::cpu {

float* thread_room(Room kind) {
  thread_local const Memory rooms = allocate_host(2 * room_floats * sizeof(float));
  return static_cast<float*>(rooms.get()) + (kind == Room::gemm ? room_floats : 0);
}

}  // namespace tenon::cpu
