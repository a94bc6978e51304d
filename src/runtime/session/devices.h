#pragma once

// The list of devices. Nothing else in the runtime names a back end.

#include "device/device.h"

namespace tenon {

/// The kind that reports describe when they speak of the GPU.
extern const DeviceKind default_gpu;

/// For any kind but the CPU.
const Backend& backend_of(DeviceKind kind);
/// ONNX Runtime's name for it.
const char* provider_of(DeviceKind kind);

/// How many CPU threads a run may use.
int thread_count(const SessionOptions& options);

/// The device that the options ask for. Throws if it cannot be used.
std::unique_ptr<Device> open_device(const SessionOptions& options);

}  // namespace tenon
