#pragma once

// The host's side of hopper_pipeline.cuh.

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// The left operand of a GEMM, and the steps in which it is read.
struct HopperOperand {
  ElementType type;
  GemmShape shape;
  /// The elements from one pixel to the next.
  int64_t pitch;
  /// Each of its rows is a row of the GEMM.
  bool is_pointwise;
  int step_bytes = hopper_step_bytes;

  /// Whether TMA can walk its windows.
  bool can_be_mapped() const;
  int steps() const;
  TensorMap map(const void* data, int rows) const;
};

struct HopperLaunch {
  /// Without its maps.
  HopperTiles tiles;
  Grid grid;
};

/// What a kernel is compiled for, and needs.
struct HopperBlock {
  Tiling tiling;
  /// How many fit on a multiprocessor.
  int resident;
  /// Of shared memory, beside its stages.
  int fixed_bytes;
  /// A thread holds so many sums for each result.
  int sum_copies = 1;

  /// A warp loads. Where the sums take most of the registers, it is one of a whole warpgroup, which
  /// can hand its own over to the others.
  int loader_threads() const {
    const bool is_crowded = tiling.rows == 128 && tiling.columns * sum_copies >= 256;
    return is_crowded ? 4 * warp_threads : warp_threads;
  }
  std::string source(int step_bytes) const;
};

HopperLaunch plan_hopper_launch(const Gpu& gpu, const HopperOperand& left,
                                const HopperBlock& block);

}  // namespace tenon::cuda
