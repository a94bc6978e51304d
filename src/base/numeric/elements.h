#pragma once

// Reads and writes elements of any type as one of two wide ones: `double` or `int64_t`. Plain code
// is thereby written once or twice instead of once a type. A uint64 travels as its bit pattern. A
// run may be stopped in the midst of a long stretch.

#include <vector>

#include "base/memory/memory_budget.h"
#include "base/types.h"
#include "tenon/tensor.h"

namespace tenon {

/// `count` elements that start `offset` elements into some memory and lie `stride` apart.
struct Run {
  int64_t offset = 0;
  int64_t count = 0;
  int64_t stride = 1;
};

/// The memory need not be aligned. A float read as an integer is truncated and saturates. Throws
/// for an opaque type.
template <typename Wide>
void load_elements(ElementType type, const void* memory, Run run, Wide* values);

/// Floats round to the nearest value of `type`, and integers wrap. A complex number gets no
/// imaginary part, and a string is left empty.
template <typename Wide>
void store_elements(ElementType type, void* memory, Run run, const Wide* values);

template <typename Wide, typename List = std::vector<Wide>>
List elements_of(const Tensor& tensor) {
  // A plain vector does not count against the memory limit, but must at least fit it.
  reserve_wide_numbers(tensor.size());
  List values(tensor.size());
  load_elements(tensor.type(), tensor.data(), {.count = tensor.size()}, values.data());
  return values;
}

/// For a tensor that may be large.
template <typename Wide>
CountedVector<Wide> counted_elements_of(const Tensor& tensor) {
  return elements_of<Wide, CountedVector<Wide>>(tensor);
}

/// A tensor of `type` that holds `values`, one for each element of `shape`.
template <typename Wide, typename Allocator = std::allocator<Wide>>
Tensor make_tensor(ElementType type, Shape shape, const std::vector<Wide, Allocator>& values) {
  Tensor tensor(type, std::move(shape));
  store_elements(type, tensor.data(), {.count = tensor.size()}, values.data());
  return tensor;
}

}  // namespace tenon
