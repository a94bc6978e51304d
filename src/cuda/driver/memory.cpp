#include "cuda/driver/memory.h"

#include "base/error.h"
#include "cuda/driver/libraries.h"
#include "cuda/driver/physical_device.h"

namespace tenon::cuda {

Memory allocate(int ordinal, int64_t bytes) {
  return PhysicalDevice::open(ordinal).allocate(bytes);
}

void require_memory(int ordinal, const void* address, int64_t bytes) {
  const PhysicalDevice::Scope scope(PhysicalDevice::open(ordinal));
  const auto is_reachable = [&](int64_t offset) {
    const void* place = static_cast<const std::byte*>(address) + offset;
    // Registered host memory may have another address on the GPU.
    void* on_device = nullptr;
    return driver().pointer_attribute(static_cast<void*>(&on_device), Driver::pointer_on_device,
                                      place) == 0 &&
           on_device == place;
  };
  if (bytes > 0 && (address == nullptr || !is_reachable(0) || !is_reachable(bytes - 1))) {
    fail(ErrorCode::invalid_argument, "the {} bytes at {} are not memory of GPU {}", bytes, address,
         ordinal);
  }
}

void copy(int ordinal, const void* source, void* target, int64_t bytes) {
  const PhysicalDevice::Scope scope(PhysicalDevice::open(ordinal));
  driver().check(driver().copy(target, source, bytes, nullptr), "copy GPU memory");
  driver().check(driver().synchronize_stream(nullptr), "copy GPU memory");
}

void synchronize(int ordinal) {
  PhysicalDevice::open(ordinal).synchronize();
}

}  // namespace tenon::cuda
