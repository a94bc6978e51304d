#pragma once

#include "base/types.h"

namespace tenon {

/// What a back end can do, and what it does well, which decides the rewrites and lowerings that
/// pay.
struct Capabilities {
  /// Steps can read the caller's tensors where they are.
  bool shares_host_memory = false;
  /// A kind of step is slow the first time that it runs, unless Device::load_kernels() came first.
  bool compiles_kernels = false;
  /// An element-wise program with more inputs runs on the host.
  size_t max_program_inputs = SIZE_MAX;
  /// Element-wise chains are fused up to this many instructions.
  size_t max_program_length = 64;
  /// A softmax or a group norm over a longer row is quicker as reductions and a map.
  int64_t max_row_length = INT64_MAX;

  /// It has fast kernels for QuantizedGemm.
  bool has_quantized_gemm = false;
  /// They take the half types as well as float32, for a residual and a result.
  bool has_half_quantized_gemm = false;
  /// And float8 for their operands, without groups, in up to two axes and with strides of up to 8.
  bool has_float8_gemm = false;
  /// It has fast kernels for BlockMatMul.
  bool has_block_matmul = false;
  /// And for a GroupedMatMul of such weights.
  bool has_grouped_block_matmul = false;
  /// It has no arithmetic in the half types, so it is quickest to stay in float32 between steps.
  bool widens_halves = false;
  /// It has a fast kernel for Interpolate in float32.
  bool has_interpolate = false;
  /// Its Scan takes an inner axis.
  bool scans_columns = false;
  /// So do its Softmax in float32, and its Sort for one place. Its Gather is quick
  /// along any axis.
  bool takes_columns = false;
  /// Its ColumnMoments can give float64, and a step for each image of a batch costs little.
  bool has_wide_moments = false;
  /// It has a fast kernel for GroupFactors.
  bool has_group_factors = false;
  /// Its time follows the number of rows, and a new plan costs little beside a run.
  bool skips_rows = false;
  /// Each step has a fixed cost, so one wide GEMM beats several that share an operand.
  bool merges_matmuls = false;
  /// It generates kernels for programs, so those move into each other and into epilogues, and a
  /// view costs nothing wherever one reads it. See runtime/fuse/fusion.h.
  bool fuses_regions = false;
  /// Without that, copies and programs still move where Device::takes_strides() allows, if their
  /// buffer has this many bytes.
  int64_t least_fused_bytes = INT64_MAX;
  /// It replays a plan that it has run before, so it pays to keep one plan while a cache grows.
  bool replays_plans = false;
  /// Its MatMul takes the further layouts that primitive.h lists.
  bool multiplies_in_place = false;
  /// The least head size from this one on for which it has kernels for is_plain_training(), or 0.
  /// Null if it has none at all.
  int64_t (*fused_attention_head_size)(ElementType type, int64_t head_size) = nullptr;
};

}  // namespace tenon
