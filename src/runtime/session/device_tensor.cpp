#include <cstring>

#include "base/error.h"
#include "runtime/session/devices.h"
#include "tenon/binding.h"

namespace tenon {
namespace {

int64_t bytes_of(const Tensor& tensor) {
  return static_cast<int64_t>(tensor.byte_size());
}

Tensor allocate(ElementType type, Shape shape, Location location) {
  if (location.device == DeviceKind::cpu) {
    return {type, std::move(shape)};
  }
  const Memory memory =
      backend_of(location.device)
          .allocate(location.device_id, bytes_of(Tensor::borrow(type, shape, nullptr)));
  return Tensor::borrow(type, std::move(shape), memory.get(), memory);
}

}  // namespace

DeviceTensor::DeviceTensor(Tensor elements, Location location)
    : elements_(std::move(elements)),
      location_(location.device == DeviceKind::cpu ? Location() : location) {
  if (type() == ElementType::string) {
    fail(ErrorCode::not_implemented, "strings cannot be bound; pass them to run()");
  }
}

DeviceTensor::DeviceTensor(const Tensor& tensor) : DeviceTensor(tensor, {}) {}

DeviceTensor::DeviceTensor(ElementType type, Shape shape, Location location)
    : DeviceTensor(allocate(type, std::move(shape), location), location) {}

DeviceTensor DeviceTensor::borrow(ElementType type, Shape shape, void* data, Location location,
                                  std::shared_ptr<void> owner) {
  const Tensor elements = Tensor::borrow(type, std::move(shape), data, std::move(owner));
  if (location.device != DeviceKind::cpu) {
    backend_of(location.device).require_memory(location.device_id, data, bytes_of(elements));
  } else if (data == nullptr && elements.size() > 0) {
    fail(ErrorCode::invalid_argument, "a {} tensor cannot be at address 0", elements.description());
  }
  return {elements, location};
}

void DeviceTensor::copy_from(const DeviceTensor& source) const {
  if (source.type() != type() || source.shape() != shape()) {
    fail(ErrorCode::invalid_argument, "cannot copy {} into {}", source.elements_.description(),
         elements_.description());
  }
  const Location gpu = location_.device != DeviceKind::cpu ? location_ : source.location_;
  if (byte_size() == 0 || source.data() == data()) {
    return;
  }
  if (gpu.device != DeviceKind::cpu) {
    backend_of(gpu.device).copy(gpu.device_id, {source.data()}, {data()}, bytes_of(elements_));
  } else {
    std::memmove(data(), source.data(), byte_size());
  }
}

Tensor DeviceTensor::to_host() const {
  Tensor copy(type(), shape());
  DeviceTensor(copy).copy_from(*this);
  return copy;
}

void synchronize_device(Location location) {
  if (location.device != DeviceKind::cpu) {
    backend_of(location.device).synchronize(location.device_id);
  }
}

}  // namespace tenon
