#pragma once

#include "primitives/capabilities.h"

namespace tenon::cuda {

/// What the GPU does well. This much holds for every card, so it can be asked without one.
inline Abilities abilities() {
  return {.multiplies_codes = true,
          .multiplies_blocks = true,
          .blends = true,
          .merges_products = true,
          .replays_plans = true,
          .multiplies_in_place = true};
}

}  // namespace tenon::cuda
