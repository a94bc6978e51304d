#pragma once

// How hopper_pipeline.cuh cuts a GEMM up. The choice is worked out, and never timed.

#include <optional>
#include <span>

#include "base/types.h"

namespace tenon::cuda {

struct Tiling {
  int rows;
  int columns;
  /// Split-K: how many blocks share a tile's K.
  int splits = 1;
};

/// The tiles that are compiled for a type.
std::span<const Tiling> tile_sizes(ElementType type);

/// How many blocks of this tiling fit on one multiprocessor.
int resident_blocks(const Tiling& tiling, ElementType type);

struct GemmSize {
  ElementType type;
  int64_t rows;
  int64_t columns;
  /// Along K.
  int64_t steps;
};

/// `requested` is taken as far as the GEMM allows.
Tiling choose_tiling(const GemmSize& size, int multiprocessors, std::optional<Tiling> requested);

/// What TENON_GPU_TILE asks for, as in "128x64" or "64x64/4". It is for tests and for tuning.
std::optional<Tiling> requested_tiling();

}  // namespace tenon::cuda
