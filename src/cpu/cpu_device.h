#pragma once

#include "base/processor.h"
#include "device/device.h"

namespace tenon::cpu {

/// `isa` must be one that this CPU supports.
std::unique_ptr<Device> open_device(int threads, Isa isa, bool use_bfloat16 = false);

}  // namespace tenon::cpu
