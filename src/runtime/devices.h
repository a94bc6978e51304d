#pragma once

#include "device/device.h"
#include "tenon/session.h"

namespace tenon {

/// The back end that the options ask for. Throws if it cannot be used.
std::unique_ptr<Device> open_device(const SessionOptions& options);

}  // namespace tenon
