#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

Step prepare(const Gpu& gpu, const Elementwise& elementwise, const Operation& operation);
Step prepare(const Gpu& gpu, const Copy& copy, const Operation& operation);
Step prepare(const Gpu& gpu, const Gather& gather, const Operation& operation);
Step prepare(const Gpu& gpu, const Scatter& scatter, const Operation& operation);
Step prepare(const Gpu& gpu, const Sort& sort, const Operation& operation);
Step prepare(const Gpu& gpu, const Scan& scan, const Operation& operation);
Step prepare(const Gpu& gpu, const Interpolate& interpolate, const Operation& operation);
Step prepare(const Gpu& gpu, const Sample& sample, const Operation& operation);
Step prepare(const Gpu& gpu, const RoiPool& pool, const Operation& operation);
Step prepare(const Gpu& gpu, const Compact& compact, const Operation& operation);
Step prepare(const Gpu& gpu, const Suppress& suppress, const Operation& operation);
Step prepare(const Gpu& gpu, const Recurrence& recurrence, const Operation& operation);
Step prepare(const Gpu& gpu, const LinearAttention& attention, const Operation& operation);
Step prepare(const Gpu& gpu, const GroupedMatMul& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const Reduce& reduce, const Operation& operation);
Step prepare(const Gpu& gpu, const Normalize& normalize, const Operation& operation);
Step prepare(const Gpu& gpu, const Softmax& softmax, const Operation& operation);
Step prepare(const Gpu& gpu, const Attention& attention, const Operation& operation);
Step prepare(const Gpu& gpu, const Rope& rope, const Operation& operation);
Step prepare(const Gpu& gpu, const MatMul& matmul, const Operation& operation);
Step prepare(const Gpu& gpu, const Convolution& convolution, const Operation& operation);
Step prepare(const Gpu& gpu, const Pool& pool, const Operation& operation);
Step prepare(const Gpu& gpu, const BlockMatMul& matmul, const Operation& operation);
Step prepare(const Gpu& gpu, const QuantizedGemm& gemm, const Operation& operation);
Step prepare(const Gpu& gpu, const NormalizeGradient& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const LogSumExp& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const CrossEntropyGradient& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const ColumnMoments& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const GroupFactors& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const ColumnSums& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const FilterGradient& primitive, const Operation& operation);
Step prepare(const Gpu& gpu, const MaxPoolGradient& primitive, const Operation& operation);
/// For an Attention that is_for_training().
Step prepare_for_training(const Gpu& gpu, const Attention& attention, const Operation& operation);
Step prepare(const Gpu& gpu, const AttentionGradient& gradient, const Operation& operation);

/// Whether prepare() has a kernel for the operation.
bool has_kernel(const Gpu& gpu, const Elementwise& elementwise, const Operation& operation);
bool has_kernel(const Gpu& gpu, const Sample& sample, const Operation& operation);
bool has_kernel(const Gpu& gpu, const FilterGradient& primitive, const Operation& operation);
bool has_kernel(const Gpu& gpu, const MaxPoolGradient& primitive, const Operation& operation);
bool has_kernel(const Gpu& gpu, const Attention& attention, const Operation& operation);
bool has_kernel(const Gpu& gpu, const AttentionGradient& gradient, const Operation& operation);
bool has_kernel(const Gpu& /*gpu*/, const auto& /*primitive*/, const Operation& /*operation*/) {
  return true;
}

/// Device::takes_strides() for a MatMul.
bool matmul_takes_strides(const Gpu& gpu, const Operation& operation);

// Each join gives one step for a chain's first operations, or nothing if they are of other kinds.

/// Joins ColumnSums with the element-wise program that makes its gradient.
std::optional<Step> join_column_sums(const Gpu& gpu, std::span<const Link> chain);

/// A norm's gradient with the program before it, which as a rule adds a residual's part.
std::optional<Step> join_norm_gradient(const Gpu& gpu, std::span<const Link> chain);

/// A plain GEMM in a half type that is only cast to float32, as a weight's gradient is. Its sums
/// are then stored as they are.
std::optional<Step> join_widened_matmul(const Gpu& gpu, std::span<const Link> chain);

/// A Rope with the program that gives it its positions.
std::optional<Step> join_rope(const Gpu& gpu, std::span<const Link> chain);

/// `positions` may be null.
std::string rope_source(ElementType type, const Program* positions);

/// A Reduce, a Normalize or a Softmax, with the programs before and after it.
std::optional<Step> join_rows(const Gpu& gpu, std::span<const Link> chain);

/// The source of such a kernel. Either program may be null; `after` reads it as input `linked`.
std::string joined_source(const Primitive& primitive, ElementType type, const Program* before,
                          const Program* after, size_t linked);

/// Whether one of a region's operations is a map that gains nothing from a step of its own.
bool shares_launches(const Region& region, size_t index);

Activation activation_of(const Epilogue& epilogue);

/// A step that runs `plain`, a GEMM that leaves its sums in the output, and then the epilogue.
Step with_epilogue(const Gpu& gpu, Step plain, const Epilogue& epilogue,
                   const Operation& operation);

std::string sample_source(ElementType type, int64_t axes);

/// The unsigned type that copy_gather.cu is compiled for, to move elements of `type`.
ElementType moved_as(ElementType type);

}  // namespace tenon::cuda
