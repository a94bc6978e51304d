#include "ops/framework/expectations.h"

#include <functional>

namespace tenon {

bool may_be_equal(const Dims& left, const Dims& right) {
  return std::ranges::equal(left, right, std::not_fn(known_to_differ));
}

void expect_rank(const Inference& inference, size_t input, std::string_view name, int64_t rank) {
  if (inference.has(input) && inference.rank(input) != rank) {
    reject("{} must have {} axes, and is {}", name, rank, inference.input(input).description());
  }
}

void expect_shape(const Inference& inference, size_t input, std::string_view name,
                  const Dims& shape) {
  if (inference.has(input) && !may_be_equal(inference.shape(input), shape)) {
    reject("{} must have the shape {}, and is {}", name, to_string(shape),
           inference.input(input).description());
  }
  for (size_t axis = 0; inference.has(input) && axis < shape.size(); ++axis) {
    inference.imply(inference.shape(input)[axis], shape[axis]);
  }
}

void expect_broadcast_to(const Inference& inference, size_t input, std::string_view name,
                         const Dims& shape) {
  if (!inference.has(input)) {
    return;
  }
  const std::optional<Dims> joint = try_broadcast(inference.shape(input), shape);
  if (!joint || !may_be_equal(*joint, shape)) {
    reject("{} must broadcast to {}, and is {}", name, to_string(shape),
           inference.input(input).description());
  }
}

void expect_indices(const Inference& inference, size_t input, std::string_view name) {
  if (!inference.has(input)) {
    return;
  }
  const ElementType type = inference.input(input).type;
  if (type != ElementType::int32 && type != ElementType::int64) {
    reject("{} must be int32 or int64, not {}; add a Cast", name, name_of(type));
  }
}

void expect_one_type(const Inference& inference, std::initializer_list<size_t> inputs) {
  for (const size_t input : inputs) {
    if (inference.has(input)) {
      require_one_type(inference.input(*inputs.begin()).type, inference.input(input).type);
    }
  }
}

int64_t positive_attribute(const Attributes& attributes, std::string_view name,
                           std::optional<int64_t> fallback) {
  const int64_t value =
      fallback ? attributes.integer(name, *fallback) : attributes.required<int64_t>(name);
  if (value < 1) {
    reject("{} is {}; it must be at least 1", name, value);
  }
  return value;
}

}  // namespace tenon
