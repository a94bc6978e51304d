#include "tools/diagnose/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "base/numeric/elements.h"
#include "base/numeric/round_to_half.h"

namespace tenon {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A half type holds a mask of float32's at a fraction of its range.
bool are_masks(double found, double expected) {
  return expected <= -1e9 && found <= -1e4 && std::isfinite(found) == std::isfinite(expected);
}

/// A complex number counts as two.
Tensor as_reals(Tensor tensor) {
  if (!is_complex(tensor.type())) {
    return tensor;
  }
  const bool is_single = tensor.type() == ElementType::complex64;
  return Tensor::borrow(is_single ? ElementType::float32 : ElementType::float64,
                        {2 * tensor.size()}, tensor.data());
}

/// Of the finite elements that are not 0.
double median_magnitude(const std::vector<double>& values) {
  std::vector<double> magnitudes;
  for (const double value : values) {
    if (value != 0 && std::isfinite(value)) {
      magnitudes.push_back(std::abs(value));
    }
  }
  const auto middle = magnitudes.begin() + std::ssize(magnitudes) / 2;
  std::ranges::nth_element(magnitudes, middle);
  return magnitudes.empty() ? 0 : *middle;
}

/// A sum may cancel, but hardly all its neighbours too.
double magnitude_around(const std::vector<double>& values, const Shape& shape, int64_t index) {
  double magnitude = std::abs(values[index]);
  int64_t stride = 1;
  for (const int64_t size : std::views::reverse(shape)) {
    const int64_t position = index / stride % size;
    for (const int64_t step : {-2, -1, 1, 2}) {
      if (position + step >= 0 && position + step < size) {
        magnitude = std::fmax(magnitude, std::abs(values[index + step * stride]));
      }
    }
    stride *= size;
  }
  return magnitude;
}

}  // namespace

void Comparison::add(const Datum& found, const Datum& expected) {
  using enum Datum::Kind;
  if (found.kind() != expected.kind() ||
      (found.kind() == sequence && found.items().size() != expected.items().size())) {
    largest_ = infinity;
  } else if (found.kind() == tensor) {
    add_tensors(found.tensor(), expected.tensor());
  } else if (found.kind() == map) {
    Comparison keys;
    keys.add_tensors(found.keys(), expected.keys());
    largest_ = keys.largest_ > 0 ? infinity : largest_;
    add_tensors(found.values(), expected.values());
  } else if (found.kind() == sequence) {
    for (size_t index = 0; index < found.items().size(); ++index) {
      add(found.items()[index], expected.items()[index]);
    }
  }
}

void Comparison::add_tensors(const Tensor& found, const Tensor& expected) {
  const bool has_text = expected.type() == ElementType::string;
  counts_.elements += std::max(found.size(), expected.size());
  counts_.unmatched += std::abs(found.size() - expected.size());
  if (found.shape() != expected.shape() ||
      is_complex(found.type()) != is_complex(expected.type()) ||
      has_text != (found.type() == ElementType::string)) {
    largest_ = infinity;
    return;
  }
  if (has_text) {
    for (int64_t index = 0; index < found.size(); ++index) {
      if (found.strings()[index] != expected.strings()[index]) {
        ++counts_.unequal_labels;
        largest_ = infinity;
      }
    }
    return;
  }
  const bool has_labels = !is_float(expected.type()) && !is_complex(expected.type());
  const std::vector<double> found_values = elements_of<double>(as_reals(found));
  const std::vector<double> expected_values = elements_of<double>(as_reals(expected));
  for (size_t index = 0; index < found_values.size(); ++index) {
    const double value = found_values[index];
    const double wanted = expected_values[index];
    if (are_masks(value, wanted)) {
      continue;
    }
    if (!std::isfinite(value) || !std::isfinite(wanted)) {
      if (value != wanted && !(std::isnan(value) && std::isnan(wanted))) {
        ++counts_.non_finite;
        largest_ = infinity;
      }
      continue;
    }
    counts_.unequal_labels += has_labels && value != wanted ? 1 : 0;
    largest_ = std::max(largest_, std::abs(value - wanted));
    squared_error_ += (value - wanted) * (value - wanted);
    squared_found_ += value * value;
    squared_expected_ += wanted * wanted;
    product_ += value * wanted;
  }
}

Deviation Comparison::deviation(std::string name) const {
  if (largest_ == 0) {
    return {std::move(name)};
  }
  if (largest_ == infinity) {
    return {std::move(name), infinity, infinity, 0};
  }
  const double lengths = std::sqrt(squared_found_) * std::sqrt(squared_expected_);
  return {std::move(name), largest_, finite_error(), lengths > 0 ? product_ / lengths : 0};
}

double Comparison::finite_error() const {
  return std::sqrt(squared_error_ / (squared_expected_ > 0 ? squared_expected_ : 1));
}

double largest_local_error(const Datum& found, const Datum& expected) {
  if (found.kind() != Datum::Kind::tensor || expected.kind() != Datum::Kind::tensor ||
      !is_float(found.tensor().type()) || !is_float(expected.tensor().type()) ||
      found.tensor().shape() != expected.tensor().shape()) {
    return 0;
  }
  const std::vector<double> values = elements_of<double>(found.tensor());
  const std::vector<double> wanted = elements_of<double>(expected.tensor());
  const double median = median_magnitude(wanted);
  double largest = 0;
  for (int64_t index = 0; median > 0 && index < std::ssize(values); ++index) {
    const double error = std::abs(values[index] - wanted[index]);
    if (error > largest * median && std::isfinite(error) &&
        !are_masks(values[index], wanted[index])) {
      const double around = magnitude_around(wanted, expected.tensor().shape(), index);
      largest = std::max(largest, error / std::max(around, median));
    }
  }
  return largest;
}

NamedData with_half_inputs(const std::vector<ValueInfo>& inputs, NamedData data) {
  for (const ValueInfo& input : inputs) {
    const auto given = data.find(input.name);
    if (is_half(input.type) && given != data.end() && given->second.kind() == Datum::Kind::tensor &&
        given->second.tensor().type() == ElementType::float32) {
      given->second = round_to_half(given->second.tensor(), input.type, 1);
    }
  }
  return data;
}

}  // namespace tenon
