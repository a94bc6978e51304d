#include "graph/fact.h"

#include "base/numeric/elements.h"
#include "base/shape.h"

namespace tenon {

Fact Fact::of_shape(ElementType type, const Shape& shape) {
  return {.type = type, .shape = Dims(shape.begin(), shape.end())};
}

Fact Fact::of_constant(const Tensor& tensor) {
  Fact fact = of_shape(tensor.type(), tensor.shape());
  fact.constant = tensor;
  return fact;
}

std::optional<Shape> Fact::fixed_shape() const {
  return shape ? as_constants(*shape) : std::nullopt;
}

int64_t Fact::byte_size() const {
  return element_count(fixed_shape().value()) * width_of(type);
}

std::optional<double> Fact::scalar() const {
  if (!constant || constant->size() != 1 || is_opaque(type)) {
    return std::nullopt;
  }
  return elements_of<double>(*constant)[0];
}

std::optional<std::vector<int64_t>> Fact::integers() const {
  if (!constant || is_float(type) || is_opaque(type)) {
    return std::nullopt;
  }
  return elements_of<int64_t>(*constant);
}

std::string Fact::description() const {
  return std::string(name_of(type)) + (shape ? to_string(*shape) : "[...]");
}

}  // namespace tenon
