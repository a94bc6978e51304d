#include "tenon/tensor.h"
#include "base/threads/interruption.h"

#include <utility>

#include "base/error.h"
#include "base/memory/memory.h"
#include "base/shape.h"

namespace tenon {

Tensor::Tensor(ElementType type, Shape shape) : Tensor(borrow(type, std::move(shape), nullptr)) {
  owner_ = allocate_host(static_cast<int64_t>(byte_size()));
  data_ = owner_.get();
  if (type == ElementType::string) {
    std::uninitialized_value_construct_n(static_cast<std::string_view*>(data_), size_);
  }
}

Tensor Tensor::from_strings(Shape shape, std::span<const std::string_view> strings) {
  Tensor tensor = borrow(ElementType::string, std::move(shape), nullptr);
  tensor.check_size(strings.size());
  // One block holds the views, and then their text.
  auto bytes = static_cast<int64_t>(tensor.byte_size());
  for (const std::string_view text : strings) {
    bytes = checked_add(bytes, std::ssize(text));
  }
  tensor.owner_ = allocate_host(bytes);
  tensor.data_ = tensor.owner_.get();
  auto* view = static_cast<std::string_view*>(tensor.data_);
  char* next = static_cast<char*>(tensor.data_) + tensor.byte_size();
  InterruptionPoll poll;
  for (const std::string_view text : strings) {
    poll.count(1 + std::ssize(text) / 16);
    std::construct_at(view++, next, text.size());
    next = std::ranges::copy(text, next).out;
  }
  return tensor;
}

Tensor Tensor::from_strings(Shape shape, const std::vector<std::string>& strings) {
  return from_strings(std::move(shape),
                      std::vector<std::string_view>(strings.begin(), strings.end()));
}

std::span<const std::string_view> Tensor::strings() const {
  check_type(ElementType::string);
  return {static_cast<const std::string_view*>(data_), static_cast<size_t>(size_)};
}

Tensor Tensor::borrow(ElementType type, Shape shape, void* data, std::shared_ptr<void> owner) {
  if (size_of(type) == 0) {
    fail(ErrorCode::invalid_argument, "a tensor cannot have the element type {}", name_of(type));
  }
  Tensor tensor;
  tensor.type_ = type;
  tensor.size_ = element_count(shape);
  // A size_t has 32 bits in WebAssembly, and byte_size() must not wrap.
  if (!std::in_range<std::ptrdiff_t>(checked_multiply(tensor.size_, width_of(type)))) {
    fail(ErrorCode::out_of_memory, "out of memory: a {} tensor is too large",
         describe(type, shape));
  }
  tensor.shape_ = std::move(shape);
  tensor.data_ = data;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::clone() const {
  if (type_ == ElementType::string) {
    return from_strings(shape_, strings());
  }
  Tensor copy(type_, shape_);
  copy_bytes(data_, copy.data_, static_cast<int64_t>(byte_size()));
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
