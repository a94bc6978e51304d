#pragma once

// Numbers as text, whatever the locale.

#include <charconv>

#include "tenon/tensor.h"

namespace tenon {

/// As std::from_chars(), except that a float which is out of range becomes 0 or an infinity.
template <typename Number>
std::from_chars_result read_number(std::string_view text, Number& value) {
  return std::from_chars(text.data(), text.data() + text.size(), value);
}
std::from_chars_result read_number(std::string_view text, float& value);
std::from_chars_result read_number(std::string_view text, double& value);

/// Each element in the fewest digits that read back as it. Floats narrower than float32 print as
/// that would. Only the very small and the very large have an exponent.
Tensor print_numbers(const Tensor& numbers);

/// `type` is float32, float64, int64 or uint64. A fraction read as an integer is truncated. Throws
/// for a string that is not a number.
Tensor parse_numbers(const Tensor& strings, ElementType type);

}  // namespace tenon
