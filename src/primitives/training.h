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
/// in the working type, or in float64 if the back end has_wide_moments. There is at least one row,
/// here and below.
struct ColumnMoments {};

/// What a GroupNorm needs for (x - center) * factor + shift, for a back end that has_group_factors.
///
/// The inputs are row-major: x as [images, pixels, channels], and the scale and the bias, each by
/// channel or by group. The outputs are the factors, the shifts and the centers, as row-major
/// [images, channels] in the working type. If the centers are left out, the shifts take them in.
struct GroupFactors {
  /// Its channels.
  int64_t group;
  float epsilon;
};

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

}  // namespace tenon
