#pragma once

// The CPU's steps. Those up to QuantizedGemm take any element type; the rest are for float32.
// MatMul and Convolution also take int32, on a machine with the kernels of integer_kernels.h, and
// Attention and Rope take the half types.

#include "cpu/device/machine.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const Elementwise& elementwise, const Operation& operation);
Step prepare(const Machine& machine, const Copy& copy, const Operation& operation);
Step prepare(const Machine& machine, const Gather& gather, const Operation& operation);
Step prepare(const Machine& machine, const Scatter& scatter, const Operation& operation);
Step prepare(const Machine& machine, const Sort& sort, const Operation& operation);
Step prepare(const Machine& machine, const Scan& scan, const Operation& operation);
Step prepare(const Machine& machine, const Reduce& reduce, const Operation& operation);
Step prepare(const Machine& machine, const Pool& pool, const Operation& operation);
Step prepare(const Machine& machine, const Sample& sample, const Operation& operation);
Step prepare(const Machine& machine, const RoiPool& pool, const Operation& operation);
Step prepare(const Machine& machine, const QuantizedGemm& gemm, const Operation& operation);

Step prepare(const Machine& machine, const Normalize& normalize, const Operation& operation);
Step prepare(const Machine& machine, const Softmax& softmax, const Operation& operation);
Step prepare(const Machine& machine, const MatMul& matmul, const Operation& operation);
Step prepare(const Machine& machine, const BlockMatMul& matmul, const Operation& operation);
Step prepare(const Machine& machine, const Attention& attention, const Operation& operation);
Step prepare(const Machine& machine, const Rope& rope, const Operation& operation);
Step prepare(const Machine& machine, const LinearAttention& attention, const Operation& operation);
Step prepare(const Machine& machine, const GroupedMatMul& grouped, const Operation& operation);
Step prepare(const Machine& machine, const Convolution& convolution, const Operation& operation);
Step prepare(const Machine& machine, const Interpolate& interpolate, const Operation& operation);
Step prepare(const Machine& machine, const Recurrence& recurrence, const Operation& operation);
Step prepare(const Machine& machine, const NormalizeGradient& primitive,
             const Operation& operation);
Step prepare(const Machine& machine, const LogSumExp& primitive, const Operation& operation);
Step prepare(const Machine& machine, const CrossEntropyGradient& primitive,
             const Operation& operation);
Step prepare(const Machine& machine, const ColumnMoments& primitive, const Operation& operation);
Step prepare(const Machine& machine, const ColumnSums& primitive, const Operation& operation);
Step prepare(const Machine& machine, const FilterGradient& primitive, const Operation& operation);
Step prepare(const Machine& machine, const MaxPoolGradient& primitive, const Operation& operation);
/// For an Attention that is_for_training().
Step prepare_for_training(const Machine& machine, const Attention& attention,
                          const Operation& operation);
Step prepare(const Machine& machine, const AttentionGradient& gradient, const Operation& operation);

Step prepare_float64(const Machine& machine, const MatMul& matmul, const Operation& operation);
Step prepare_float64(const Machine& machine, const Convolution& convolution,
                     const Operation& operation);
Step prepare_float64(const Machine& machine, const Normalize& normalize,
                     const Operation& operation);
Step prepare_float64(const Machine& machine, const Softmax& softmax, const Operation& operation);

/// For a few columns, tiny matrices and 64-bit integers. Nothing for others.
std::optional<Step> prepare_narrow(const Machine& machine, const MatMul& matmul,
                                   const Operation& operation);

/// If the region starts with the least and the largest of one tensor, perhaps after the
/// QuantizedGemm that makes it, it adds one step. Returns how many operations that does.
size_t add_range_step(const Machine& machine, const Region& region, Schedule& schedule);

/// The same if it starts with an element-wise program, and a reduction that alone reads that.
size_t add_mapped_reduce_step(const Machine& machine, const Region& region, Schedule& schedule);

/// Runs the reference kernel on one thread.
Step reference_step(const Operation& operation);

}  // namespace tenon::cpu
