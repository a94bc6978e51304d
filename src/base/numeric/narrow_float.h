#pragma once

// The floats of 8 bits and fewer. A code is the low bits of a byte, and the others are ignored.

#include <array>

#include "base/types.h"

namespace tenon {

/// The value of each byte.
const std::array<float, 256>& narrow_float_values(ElementType type);

/// Rounds to nearest, ties to even (for float8e8m0, ties go up). What is out of range becomes
/// infinity or else NaN. A type that has neither saturates, and takes NaN as zero.
std::uint8_t encode_narrow_float(double value, ElementType type);

double largest_narrow_float(ElementType type);

}  // namespace tenon
