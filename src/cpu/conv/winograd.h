#pragma once

// Winograd's algorithm, for convolutions with unit strides.
//
// For 3x3 filters, a tile of 4x4 outputs takes 36 multiplications for each pair of channels instead
// of 144, and one of 2x2 takes 16 instead of 36. Along one axis, 4 outputs of 5 taps take 8
// instead of 20. A longer filter is cut into pieces of 4 taps, the last of up to 5, which meet
// neighbouring tiles. So do the planes of a filter for volumes, if they are 3x3. The price is
// larger filters: 1.6 to 4 times the size, beside the plain ones for the tiles that
// winograd_guard.h turns down.

#include "cpu/gemm/packing.h"

namespace tenon::cpu {

struct WinogradForm {
  WinogradForm(Packing packing, const Shape& filter_shape);

  /// A tile's outputs along each axis.
  int64_t size;
  /// How many values a transformed tile has for each channel.
  int64_t positions;
  int64_t pieces = 1;
};

/// Where the parts of packed filters start, in floats. The transformed ones come first: a matrix of
/// [pieces, channels] by filters for each position and group.
struct WinogradWeightParts {
  WinogradWeightParts(const Kernels& kernels, const WinogradForm& form, const Shape& filter_shape,
                      int64_t groups);

  /// The plain filters, as Packing::panels has them.
  int64_t direct;
  int64_t guard;
};

/// Nothing where the direct convolution is the better one.
std::optional<Weight> load_winograd_filters(const Machine& machine, const Tensor& filters,
                                            const WeightUse& use);

Step prepare_winograd(const Machine& machine, const Convolution& convolution,
                      const Operation& operation);

}  // namespace tenon::cpu
