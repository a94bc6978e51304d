#pragma once

#include <algorithm>

#include "cuda/kernel.h"

namespace tenon::cuda {

/// How many blocks to launch for a kernel whose blocks loop over `tasks`.
inline int looping_blocks(const Gpu& gpu, int64_t tasks) {
  constexpr int64_t most_per_multiprocessor = 64;
  return static_cast<int>(
      std::clamp<int64_t>(tasks, 1, most_per_multiprocessor * gpu.card.multiprocessors()));
}

}  // namespace tenon::cuda
