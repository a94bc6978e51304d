#pragma once

// Sizes in the form that a launch takes them.

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// How many blocks to launch for a kernel whose blocks loop over `tasks`.
inline int looping_blocks(const Gpu& gpu, int64_t tasks) {
  constexpr int64_t most_per_multiprocessor = 64;
  return static_cast<int>(
      std::clamp<int64_t>(tasks, 1, most_per_multiprocessor * gpu.device.multiprocessors()));
}

/// How many threads share `count` elements: a power of two, up to `most`.
inline int power_of_two_for(int64_t count, int64_t most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

/// For a kernel that counts in 32 bits. It throws unless the size's magnitude is under `bound`.
inline int narrowed_under(int64_t bound, int64_t size) {
  if (std::abs(size) >= bound) {
    fail(ErrorCode::not_implemented, "on the GPU its sizes must be under {}, and one is {}", bound,
         size);
  }
  return static_cast<int>(size);
}

}  // namespace tenon::cuda
