#pragma once

// The SIMD kernels of attention. Its matmuls of many rows use GemmKernels::multiply_panel.

#include <limits>
#include <span>

#include "base/os/processor.h"
#include "base/types.h"

namespace tenon::cpu {

/// The weight of a row's largest score, until the weights are divided by their sum. At this size
/// the least weight that float32 can hold is a normal number, so none is lost, and none is slow to
/// multiply.
inline constexpr int top_weight_bits = 26;
inline constexpr float top_weight = 1 << top_weight_bits;

/// What a row has summed so far is against `level`, its largest score, and its weights add up to
/// `total`.
struct RowWeight {
  float level = -std::numeric_limits<float>::infinity();
  float total = 0;
};

/// A stretch of one query's products with keys, and what makes scores of them.
struct Products {
  float* values;
  int64_t count;
  float scale;
  /// Each is left out if it is 0 or null.
  float softcap;
  const float* mask;
};

/// Rows of floats that are read where they lie.
struct Rows {
  const float* data;
  int64_t stride;
  int64_t count;
  int64_t columns;
};

/// The most queries that the kernels for unpacked rows take at once.
inline constexpr int64_t few_queries = 4;

struct AttentionKernels {
  /// Turns products into weights, and takes them into `row`. Returns what the row's earlier sums
  /// must be multiplied by.
  float (*weigh)(const Products&, RowWeight& row);
  void (*scale_row)(const float* input, float factor, float* output, int64_t count);
  /// products[q][k] = queries[q] . keys[k]. Both kernels draw the memory at `upcoming`, which is as
  /// large as the rows, into the cache.
  void (*dot_rows)(std::span<const float* const> queries, const Rows& keys, float* products,
                   int64_t product_stride, const void* upcoming);
  /// sums[q] += weights[q] x values, for `queries` rows.
  void (*add_rows)(const float* weights, int64_t weight_stride, int64_t queries, const Rows& values,
                   float* sums, const void* upcoming);
};

AttentionKernels attention_kernels(Isa isa);

}  // namespace tenon::cpu
