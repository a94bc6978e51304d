#include "tenon/tensor.h"

#include <cstring>

#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"

namespace tenon {

Tensor::Tensor(ElementType type, Shape shape) : Tensor(borrow(type, std::move(shape), nullptr)) {
  owner_ = allocate_host(static_cast<int64_t>(byte_size()));
  data_ = owner_.get();
}

Tensor Tensor::borrow(ElementType type, Shape shape, void* data, std::shared_ptr<void> owner) {
  if (size_of(type) == 0) {
    fail(ErrorCode::invalid_argument, "a tensor cannot have the element type {}", name_of(type));
  }
  Tensor tensor;
  tensor.type_ = type;
  tensor.size_ = element_count(shape);
  checked_multiply(tensor.size_, width_of(type));
  tensor.shape_ = std::move(shape);
  tensor.data_ = data;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::clone() const {
  Tensor copy(type_, shape_);
  if (size_ > 0) {
    std::memcpy(copy.data_, data_, byte_size());
  }
  return copy;
}

std::string Tensor::description() const {
  return describe(type_, shape_);
}

void Tensor::check_type(ElementType asked) const {
  if (asked != type_) {
    fail(ErrorCode::invalid_argument, "cannot read a {} tensor as {}", description(),
         name_of(asked));
  }
}

void Tensor::check_size(size_t count) const {
  if (count != static_cast<size_t>(size_)) {
    fail(ErrorCode::invalid_argument, "a {} tensor holds {} values, but {} were given",
         description(), size_, count);
  }
}

}  // namespace tenon
