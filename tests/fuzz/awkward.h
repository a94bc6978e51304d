#pragma once

// Random choices, and the values at which arithmetic tends to go wrong.

#include <random>

#include "tenon/tensor.h"

namespace tenon::fuzz {

class Awkward {
 public:
  explicit Awkward(unsigned seed) : generator_(seed) {}

  std::size_t below(std::size_t count) { return generator_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  std::int64_t bits() { return static_cast<std::int64_t>(generator_() << 31 ^ generator_()); }

  template <typename List>
  auto& pick(List& list) {
    return list[below(list.size())];
  }

  /// Often a neighbour of `old`, or small.
  std::int64_t integer(std::int64_t old = 0);
  float real();
  /// Of an axis.
  std::int64_t size(std::int64_t old = 1);
  ElementType type();

  /// Another type, shape or content.
  Tensor changed(const Tensor& tensor);
  Tensor tensor();

 private:
  Shape changed(Shape shape);
  Tensor with_awkward_elements(const Tensor& tensor);

  std::minstd_rand generator_;
};

/// As many of the old elements as fit, repeated as needed. It is `tensor` if that would be large.
Tensor refit(const Tensor& tensor, ElementType type, const Shape& shape);

}  // namespace tenon::fuzz
