#pragma once

#include "cuda/driver/libraries.h"
#include "device/device.h"

namespace tenon::cuda {

/// As in SessionOptions.
struct DeviceOptions {
  int ordinal;
  bool use_tf32;
  bool use_tf32_in_convolutions;
  std::optional<void*> stream;
  std::optional<int64_t> memory_limit;
  bool use_graphs;
};

/// Both throw if the GPU cannot be used, and say why. `host` runs what the GPU has no kernel for.
std::unique_ptr<Device> open_device(const DeviceOptions& options, std::unique_ptr<Device> host);
std::string describe_device(int ordinal);

}  // namespace tenon::cuda
