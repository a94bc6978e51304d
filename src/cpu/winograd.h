#pragma once

// Winograd's algorithm for 3x3 convolutions with unit steps. A tile of 4x4 outputs takes 36
// multiplications for each pair of channels instead of 144, and one of 2x2 takes 16 instead of 36.
// The price is larger filters: 4 or 1.8 times the size.

#include "cpu/packing.h"

namespace tenon::cpu {

/// Nothing where the direct convolution is the better one.
std::optional<Packing> choose_winograd(const Shape& filter_shape, const WeightUse& use);

/// How many values a transformed tile has for each channel.
int64_t winograd_positions(Packing packing);

void pack_winograd_filters(const Machine& machine, Packing packing, const Shape& shape,
                           const float* filters, float* packed);

Step prepare_winograd(const Machine& machine, const Convolution& convolution,
                      const Operation& operation);

}  // namespace tenon::cpu
