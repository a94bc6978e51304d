#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tenon/export.h"

namespace tenon {

enum class DeviceKind : std::uint8_t { cpu, cuda };

struct DeviceStatus {
  bool usable = false;
  /// What was found or, for a device that cannot be used, what was sought and how to fix it.
  std::string description;
};

/// Looks for a device. Only asking about `cuda` loads NVIDIA's libraries. `threads` is as in
/// SessionOptions.
TENON_API DeviceStatus device_status(DeviceKind kind, int device_id = 0, int threads = 0);

/// Folders to search for NVRTC and cuBLASLt after the system's own. Call it before the GPU's first
/// use. The Python package adds the folders of NVIDIA's wheels this way.
TENON_API void add_cuda_library_folders(const std::vector<std::string>& folders);

}  // namespace tenon
