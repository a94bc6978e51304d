#include "base/text/number_text.h"

#include <fast_float/fast_float.h>

#include <cmath>

#include "base/error.h"
#include "base/numeric/elements.h"
#include "base/text/string_list.h"
#include "base/text/text.h"

namespace tenon {
namespace {

template <typename Real>
std::from_chars_result read_real(std::string_view text, Real& value) {
  const auto [end, error] = fast_float::from_chars(text.data(), text.data() + text.size(), value);
  // From version 4 on it reports a number out of range, which it has rounded all the same.
  return {end, error == std::errc::result_out_of_range ? std::errc() : error};
}

template <typename Real>
std::string print_real(Real value) {
  if (!std::isfinite(value)) {
    const char* infinity = value < 0 ? "-INF" : "INF";
    return std::isnan(value) ? "NaN" : infinity;
  }
  // fmt's versions differ in where they turn to an exponent for large numbers.
  const bool is_whole = value == std::trunc(value) && std::abs(value) < Real(1e16);
  return is_whole ? fmt::format("{:.0f}", value) : fmt::format("{}", value);
}

/// Without the space around it and a leading plus, which from_chars() does not take.
std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\n\r\f\v";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  text = text.substr(0, text.find_last_not_of(space) + 1);
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

template <typename Real>
Real parse_real(std::string_view text) {
  const std::string_view number = trimmed(text);
  Real value = 0;
  const auto [end, error] = read_real(number, value);
  if (error == std::errc::invalid_argument || end != number.data() + number.size()) {
    fail(ErrorCode::invalid_argument, "the string {} is not a number",
         in_quotes(text.substr(0, 100)));
  }
  return value;
}

template <typename Integer>
Integer parse_integer(std::string_view text) {
  const std::string_view number = trimmed(text);
  Integer value = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  if (error != std::errc() || end != number.data() + number.size()) {
    const auto real = parse_real<double>(text);
    store_elements(element_type_of<Integer>(), &value, {.count = 1}, &real);
  }
  return value;
}

template <typename Number>
Tensor parse_each(const Tensor& strings, Number (*parse)(std::string_view)) {
  Tensor numbers(element_type_of<Number>(), strings.shape());
  const std::span<Number> values = numbers.values<Number>();
  for_each_piece(numbers.size(), [&](int64_t first, int64_t count) {
    std::ranges::transform(strings.strings().subspan(first, count), values.begin() + first, parse);
  });
  return numbers;
}

}  // namespace

std::from_chars_result read_number(std::string_view text, float& value) {
  return read_real(text, value);
}

std::from_chars_result read_number(std::string_view text, double& value) {
  return read_real(text, value);
}

Tensor print_numbers(const Tensor& numbers) {
  const ElementType type = numbers.type();
  StringList texts;
  if (is_float(type)) {
    for (const double value : counted_elements_of<double>(numbers)) {
      texts.add({type == ElementType::float64 ? print_real(value)
                                              : print_real(static_cast<float>(value))});
    }
  } else {
    for (const int64_t value : counted_elements_of<int64_t>(numbers)) {
      texts.add({type == ElementType::uint64 ? std::to_string(static_cast<std::uint64_t>(value))
                                             : std::to_string(value)});
    }
  }
  return texts.to_tensor(numbers.shape());
}

Tensor parse_numbers(const Tensor& strings, ElementType type) {
  switch (type) {
    case ElementType::float32:
      return parse_each(strings, parse_real<float>);
    case ElementType::float64:
      return parse_each(strings, parse_real<double>);
    case ElementType::uint64:
      return parse_each(strings, parse_integer<std::uint64_t>);
    default:
      return parse_each(strings, parse_integer<int64_t>);
  }
}

}  // namespace tenon
