#include "ort/value.h"

#include "base/numeric/packed_bits.h"
#include "base/shape.h"
#include "ort/slot.h"

namespace tenon::ort {
namespace {

bool is_packed(ElementType type) {
  return type != ElementType::string && bits_of(type) < 8;
}

/// Any tensor of numbers can be moved as these.
DeviceTensor bytes_of(const Value& value) {
  return DeviceTensor::borrow(ElementType::uint8, {static_cast<int64_t>(value.byte_size())},
                              value.data, value.memory.location);
}

Value on_host(const Value& value) {
  if (value.is_on_host()) {
    return value;
  }
  Value copy = allocate_tensor(value.type, value.shape, allocator_at({}));
  copy_elements(value, copy);
  return copy;
}

std::string describe(const Value& value) {
  return Tensor::borrow(value.type, value.shape, nullptr).description();
}

}  // namespace

bool Value::is_bindable() const {
  return is_tensor() && type != ElementType::string && !is_packed(type);
}

size_t Value::byte_size() const {
  return type == ElementType::string ? checked_multiply(element_count(shape), sizeof(std::string))
                                     : packed_size(type, shape);
}

std::span<std::string> Value::strings() const {
  if (as_tensor().type != ElementType::string) {
    fail(ErrorCode::invalid_argument, "the value is {}, and holds no strings", describe(*this));
  }
  return {static_cast<std::string*>(data), static_cast<size_t>(element_count(shape))};
}

const Value& Value::as_tensor() const {
  if (!is_tensor()) {
    fail(ErrorCode::invalid_argument, "the value is {}, not a tensor", container.description());
  }
  return *this;
}

Value allocate_tensor(ElementType type, Shape shape, Allocator& allocator) {
  Value value{
      .type = type, .shape = std::move(shape), .memory = required(allocator.info(&allocator))};
  if (type != ElementType::string) {
    value.data = allocate(allocator, value.byte_size());
    value.owner = freed_by(allocator, value.data);
    return value;
  }
  if (!value.is_on_host()) {
    fail(ErrorCode::invalid_argument, "strings cannot be on the GPU");
  }
  const auto strings = std::make_shared<std::vector<std::string>>(element_count(value.shape));
  value.data = strings->data();
  value.owner = strings;
  return value;
}

Datum datum_of(const Value& value) {
  if (!value.is_tensor()) {
    return value.container;
  }
  if (value.type == ElementType::string) {
    const std::vector<std::string_view> views(value.strings().begin(), value.strings().end());
    return Tensor::from_strings(value.shape, views);
  }
  Value host = on_host(value);
  if (is_packed(value.type)) {
    return unpack_bits(value.type, value.shape,
                       {static_cast<const char*>(host.data), host.byte_size()});
  }
  return Tensor::borrow(value.type, std::move(host.shape), host.data, host.owner);
}

DeviceTensor device_tensor_of(const Value& value) {
  return DeviceTensor::borrow(value.type, value.shape, value.data, value.memory.location,
                              value.owner);
}

Value value_of(const DeviceTensor& tensor) {
  return {.type = tensor.type(),
          .shape = tensor.shape(),
          .data = tensor.data(),
          .owner = std::make_shared<DeviceTensor>(tensor),
          .memory = memory_at(tensor.location())};
}

Value value_of(const Tensor& tensor) {
  if (tensor.type() != ElementType::string && !is_packed(tensor.type())) {
    return value_of(DeviceTensor(tensor));
  }
  Value value = allocate_tensor(tensor.type(), tensor.shape(), allocator_at({}));
  if (tensor.type() == ElementType::string) {
    std::ranges::copy(tensor.strings(), value.strings().begin());
  } else {
    std::ranges::copy(pack_bits(tensor), static_cast<char*>(value.data));
  }
  return value;
}

Value value_of(const Datum& datum, ElementType type, Wrapping wrapping) {
  if (datum.kind() == Datum::Kind::tensor) {
    return value_of(datum.tensor());
  }
  wrapping.is_optional = datum.kind() == Datum::Kind::nothing;
  return {.wrapping = wrapping, .type = type, .container = datum};
}

void copy_elements(const Value& source, const Value& target) {
  if (source.as_tensor().type != target.as_tensor().type || source.shape != target.shape) {
    fail(ErrorCode::invalid_argument, "cannot copy {} into {}", describe(source), describe(target));
  }
  if (source.type == ElementType::string) {
    std::ranges::copy(source.strings(), target.strings().begin());
  } else {
    bytes_of(target).copy_from(bytes_of(source));
  }
}

}  // namespace tenon::ort
