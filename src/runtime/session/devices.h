#pragma once

#include "device/device.h"
#include "tenon/session.h"

namespace tenon {

/// How many CPU threads a run may use.
int thread_count(const SessionOptions& options);

/// The back end that the options ask for. Throws if it cannot be used.
std::unique_ptr<Device> open_device(const SessionOptions& options);

}  // namespace tenon
