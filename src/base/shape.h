#pragma once

#include <span>
#include <string>

#include "base/types.h"
#include "tenon/tensor.h"

namespace tenon {

/// The most axes that a tensor may have.
inline constexpr int64_t max_rank = 32;

/// These throw when the result does not fit in 64 bits.
int64_t checked_add(int64_t left, int64_t right);
int64_t checked_multiply(int64_t left, int64_t right);

/// The product of the sizes. Throws if one is negative or the product overflows.
int64_t element_count(std::span<const int64_t> shape);

/// For example "[1,128]".
std::string to_string(std::span<const int64_t> shape);

/// For example "float32[1,128]".
std::string describe(ElementType type, std::span<const int64_t> shape);

constexpr int64_t ceil_div(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t count, int64_t multiple) {
  return ceil_div(count, multiple) * multiple;
}

}  // namespace tenon
