#pragma once

#include "primitives/capabilities.h"

namespace tenon::cuda {

/// What the GPU does well. This much holds for every GPU, so it can be asked without one.
inline Capabilities capabilities() {
  return {.has_quantized_gemm = true,
          .has_block_matmul = true,
          .has_interpolate = true,
          .merges_matmuls = true,
          .replays_plans = true,
          .multiplies_in_place = true};
}

}  // namespace tenon::cuda
