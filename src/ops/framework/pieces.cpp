#include "ops/framework/pieces.h"

#include <cstring>

#include "base/memory/memory.h"
#include "base/numeric/elements.h"
#include "base/shape.h"
#include "base/threads/interruption.h"
#include "ops/framework/inference.h"

namespace tenon {
namespace {

int64_t count_before(const Shape& shape, int64_t axis) {
  return element_count(std::span(shape).first(axis));
}

/// Fills `part` from `whole`, starting at a position of an axis.
Tensor cut_into(Tensor part, const Tensor& whole, int64_t axis, int64_t start) {
  if (part.size() == 0) {
    return part;
  }
  const int64_t rows = count_before(whole.shape(), axis);
  const int64_t whole_row = whole.size() / rows;
  const int64_t part_row = part.size() / rows;
  const int64_t offset = start * (whole_row / whole.shape()[axis]);
  InterruptionPoll poll;
  for (int64_t row = 0; row < rows; ++row) {
    poll.count(part_row);
    copy_elements(whole, row * whole_row + offset, part, row * part_row, part_row);
  }
  return with_own_text(std::move(part));
}

Tensor join_into(Tensor whole, std::span<const Datum> parts, int64_t axis) {
  const int64_t rows = whole.size() == 0 ? 0 : count_before(whole.shape(), axis);
  int64_t position = 0;
  InterruptionPoll poll;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Datum& part : parts) {
      const int64_t length = part.tensor().size() / rows;
      copy_elements(part.tensor(), row * length, whole, position, length);
      position += length;
      poll.count(1 + length);
    }
  }
  return with_own_text(std::move(whole));
}

}  // namespace

Tensor zeros(ElementType type, Shape shape) {
  Tensor tensor(type, std::move(shape));
  if (tensor.size() > 0) {
    std::memset(tensor.data(), 0, tensor.byte_size());
  }
  return tensor;
}

void copy_elements(const Tensor& source, int64_t from, Tensor& target, int64_t to, int64_t count) {
  const int64_t width = width_of(source.type());
  copy_bytes(static_cast<const std::byte*>(source.data()) + from * width,
             static_cast<std::byte*>(target.data()) + to * width, count * width);
}

Tensor with_own_text(Tensor tensor) {
  return tensor.type() == ElementType::string ? tensor.clone() : std::move(tensor);
}

Tensor cut(const Tensor& tensor, int64_t axis, int64_t start, int64_t count) {
  Shape shape = tensor.shape();
  shape[axis] = count;
  return cut_into(Tensor(tensor.type(), std::move(shape)), tensor, axis, start);
}

Tensor cut_slice(const Tensor& tensor, int64_t axis, int64_t index) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + axis);
  return cut_into(Tensor(tensor.type(), std::move(shape)), tensor, axis, index);
}

Tensor concatenate(std::span<const Datum> parts, int64_t axis) {
  const Tensor& first = parts[0].tensor();
  Shape shape = first.shape();
  axis = resolve_axis(axis, std::ssize(shape));
  int64_t length = 0;
  for (const Datum& part : parts) {
    const Shape& next = part.tensor().shape();
    if (next.size() == shape.size()) {
      shape[axis] = next[axis];
    }
    if (next != shape) {
      reject("cannot join {} and {} along axis {}", first.description(), part.description(), axis);
    }
    length = checked_add(length, next[axis]);
  }
  shape[axis] = length;
  return join_into(Tensor(first.type(), std::move(shape)), parts, axis);
}

Tensor stack(std::span<const Datum> parts, int64_t axis) {
  const Tensor& first = parts[0].tensor();
  Shape shape = first.shape();
  for (const Datum& part : parts) {
    if (part.tensor().shape() != shape) {
      reject("cannot stack {} and {}", first.description(), part.description());
    }
  }
  if (std::ssize(shape) == max_rank) {
    reject("its result has {} axes, and a tensor may have {}", max_rank + 1, max_rank);
  }
  axis = resolve_axis(axis, std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, std::ssize(parts));
  return join_into(Tensor(first.type(), std::move(shape)), parts, axis);
}

int64_t only_element(const Tensor& tensor, std::string_view role) {
  if (tensor.size() != 1 || (!is_integer(tensor.type()) && tensor.type() != ElementType::boolean)) {
    reject("{} must be one integer or bool, and is {}", role, tensor.description());
  }
  int64_t value = 0;
  load_elements(tensor.type(), tensor.data(), {.count = 1}, &value);
  return value;
}

}  // namespace tenon
