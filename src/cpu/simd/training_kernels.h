#pragma once

// The SIMD kernels that only training uses.

#include "base/os/processor.h"
#include "cpu/device/block.h"

namespace tenon::cpu {

/// Which weights of a row dropout keeps; see primitives/dropout.h.
struct RowDropout {
  std::uint32_t row_key = 0;
  /// Null if it keeps them all.
  const std::uint32_t* column_keys = nullptr;
  std::uint32_t threshold = 0;
  float kept_factor = 1;
};

/// One query's whole row in an attention's backward pass. Both arrays are overwritten.
struct ScoreRow {
  /// The products with the keys, which become the weights after dropout.
  float* weights;
  /// The gradients of those weights, which become the gradients of the products.
  float* gradients;
  int64_t count;
  /// It may be null.
  const float* mask;
  float scale;
  float log_sum;
  RowDropout dropout;
};

/// Rows of which each column is less a number of its own.
struct ShiftedRows {
  Block<const float> rows;
  /// Null stands for zeros.
  const float* shifts = nullptr;
};

struct TrainingKernels {
  void (*drop_weights)(const RowDropout&, float* weights, int64_t count);
  void (*differentiate_scores)(const ScoreRow&);
  /// Sets each column's sum of `left`, and its sum of left * right.
  void (*sum_columns)(const ShiftedRows& left, const ShiftedRows& right, int64_t rows,
                      int64_t columns, float* sums, float* products);
};

TrainingKernels training_kernels(Isa isa);

}  // namespace tenon::cpu
