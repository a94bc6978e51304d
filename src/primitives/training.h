#pragma once

// The primitives that make training fast. A working type is float32 for a half type, and the type
// itself otherwise.

#include <cstdint>

#include "primitives/window_axis.h"

namespace tenon {

/// The gradients of Normalize. Inputs: row-major [rows, length] x, the scale, which may be left
/// out, and the result's gradient. Outputs: the gradients of x, the scale and the bias. The last
/// two may be left out.
struct NormalizeGradient {
  float epsilon = 0;
  bool centered = true;
};

/// log(sum(exp(x))) of each row of [rows, length], which may have gaps between its rows. The output
/// is row-major [rows], in the working type.
struct LogSumExp {};

/// output[row, i] = (exp(x[row, i] - log_sum[row]) - (i == label[row])) * factor[row], and 0 where
/// the factor is 0. Inputs: x as for LogSumExp, then row-major [rows] log sums, int64 labels and
/// factors. The output has x's type, and may have gaps too.
struct CrossEntropyGradient {};

/// The mean and the variance of each column of row-major [rows, columns], as two row-major outputs
/// in the working type. There is at least one row, here and below.
struct ColumnMoments {};

/// What a batch norm's gradients need. Inputs: the result's gradient and x, both as for
/// ColumnMoments, and x's means. Outputs, like the means: each column's sum of the gradient, and
/// its sum of gradient * (x - mean).
struct ColumnSums {};

/// The gradient of a Convolution's filters. The inputs are its image and its result's gradient,
/// neither of which is empty. All three are laid out as the Convolution has them.
struct FilterGradient {
  Window window;
  int64_t groups = 1;
};

/// The gradient of the image of a Pool that takes maxima, with inputs as above. The first of a
/// window's largest elements takes all of its gradient, and NaN counts as the largest.
struct MaxPoolGradient {
  Window window;
};

/// dropout(softmax(scale * query x key^T + mask)) x value. Query, key, value and the result are
/// [batch, heads, positions, head size], with one head size and one count of heads. Their rows are
/// contiguous, and start on multiples of 16 bytes. A row that sees no key gives zeros.
///
/// Outputs: the result, and the softmax's log sums, row-major [batch, heads, queries] in the
/// working type.
struct DropoutAttention {
  enum Input : std::uint8_t {
    query,
    key,
    value,
    /// [batch, heads, queries, keys] with a last stride of 1, or left out.
    mask,
    /// Row-major uint32 [batch, heads, queries] and [keys], or both left out. See dropout.h.
    row_keys,
    column_keys,
    input_count,
  };

  float scale = 1;
  /// Query i sees the keys up to i.
  bool is_causal = false;
  /// The share of the weights that is dropped.
  float ratio = 0;
};

/// Its inputs are those of DropoutAttention, and then the three below. Its outputs are the
/// gradients of the query, the key and the value, whose rows lie as theirs must.
struct AttentionGradient {
  enum Input : std::uint8_t { result = DropoutAttention::input_count, log_sums, result_gradient };

  DropoutAttention forward;
};

}  // namespace tenon
