#include "diagnose/comparison.h"

#include <cmath>
#include <limits>

#include "base/elements.h"
#include "base/round_to_half.h"

namespace tenon {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A half type holds a mask of float32's at a fraction of its range.
bool are_masks(double found, double expected) {
  return expected <= -1e9 && found <= -1e4 && std::isfinite(found) == std::isfinite(expected);
}

bool are_same_text(const Tensor& found, const Tensor& expected) {
  return found.type() == ElementType::string && expected.type() == ElementType::string &&
         std::ranges::equal(found.strings(), expected.strings());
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
  const bool has_text =
      found.type() == ElementType::string || expected.type() == ElementType::string;
  if (found.shape() != expected.shape() ||
      is_complex(found.type()) != is_complex(expected.type()) || has_text) {
    largest_ =
        found.shape() == expected.shape() && are_same_text(found, expected) ? largest_ : infinity;
    return;
  }
  const std::vector<double> found_values = elements_of<double>(as_reals(found));
  const std::vector<double> expected_values = elements_of<double>(as_reals(expected));
  for (size_t index = 0; index < found_values.size(); ++index) {
    const double value = found_values[index];
    const double wanted = expected_values[index];
    if (are_masks(value, wanted)) {
      continue;
    }
    if (!std::isfinite(value) || !std::isfinite(wanted)) {
      largest_ = value == wanted || (std::isnan(value) && std::isnan(wanted)) ? largest_ : infinity;
      continue;
    }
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
  const double reference = squared_expected_ > 0 ? squared_expected_ : 1;
  return {std::move(name), largest_, std::sqrt(squared_error_ / reference),
          lengths > 0 ? product_ / lengths : 0};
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
