#pragma once

#include <optional>
#include <string>

#include "graph/dim.h"
#include "tenon/datum.h"

namespace tenon {

/// The most elements of a tensor that is followed symbolically, or computed while planning.
inline constexpr int64_t max_tracked_elements = 64;

/// What is known about a value before it is computed.
struct Fact {
  ElementType type = ElementType::undefined;
  /// Absent if even the rank is unknown.
  std::optional<Dims> shape{};
  /// The elements of a small int64 or bool tensor that follow from the inputs' sizes.
  std::optional<Dims> elements{};
  std::optional<Tensor> constant{};
  /// For a sequence, a map or an optional. `type` is then that of the elements inside, and nothing
  /// else is known.
  Wrapping wrapping{};

  static Fact of_shape(ElementType type, const Shape& shape);
  static Fact of_constant(const Tensor& tensor);

  /// -1 if it is unknown.
  int64_t rank() const { return shape ? std::ssize(*shape) : -1; }

  /// The shape, if every size is constant.
  std::optional<Shape> fixed_shape() const;

  /// Only for a fixed shape.
  int64_t byte_size() const;

  /// The value of a constant with one element.
  std::optional<double> scalar() const;

  /// The values of a constant of integers.
  std::optional<std::vector<int64_t>> integers() const;

  /// For example "float32[batch,768]".
  std::string description() const;
};

}  // namespace tenon
