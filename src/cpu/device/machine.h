#pragma once

#include <utility>

#include "base/threads/thread_pool.h"
#include "cpu/device/thread_scratch.h"
#include "cpu/simd/kernels.h"
#include "device/device.h"

namespace tenon::cpu {

/// What a step has to work with.
struct Machine {
  Kernels kernels;
  int threads = 1;
  /// MatMuls with constant weights round their operands to bfloat16.
  bool uses_bfloat16 = false;
  /// Its operations are strips of larger ones, whose bits they must give whatever their own size.
  bool takes_strips = false;

  /// How many threads are worth waking for work of this cost, counted in rough CPU cycles.
  int threads_for(double cycles) const;

  /// Calls work(begin, end, slot) for ranges that together cover 0 to `count`. Each item must give
  /// the same bits whichever range it falls in.
  void for_ranges(int64_t count, double cycles_per_item,
                  FunctionRef<void(int64_t, int64_t, int)> work) const;
};

/// Cuts a step's scratch memory into aligned pieces of floats, while the step is prepared.
class ScratchLayout {
 public:
  struct Piece {
    int64_t offset = 0;
    int64_t stride = 0;
    bool is_thread_local = false;

    /// `slot` tells apart the copies of a piece that each thread has for itself.
    template <typename T = float>
    T* in(const Launch& launch, int slot = 0) const {
      float* start =
          is_thread_local ? thread_scratch(ScratchKind::step) : launch.scratch.pointer<float>();
      return reinterpret_cast<T*>(start + offset + slot * stride);
    }
  };

  Piece take(int64_t floats, int copies = 1) {
    const Piece piece{floats_, round_up(floats, 16)};
    floats_ = checked_add(floats_, checked_multiply(piece.stride, copies));
    return piece;
  }

  /// A copy for each thread, which only that thread may ask for. If it fits, it lies in their
  /// rooms.
  Piece take_own(int64_t floats, int threads) {
    if (threads == 1 || floats > thread_scratch_floats - thread_floats_) {
      return take(floats, threads);
    }
    return {std::exchange(thread_floats_, thread_floats_ + round_up(floats, 16)), 0, true};
  }

  int64_t bytes() const { return checked_multiply(floats_, sizeof(float)); }

 private:
  int64_t floats_ = 0;
  int64_t thread_floats_ = 0;
};

}  // namespace tenon::cpu
