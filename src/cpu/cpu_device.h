#pragma once

#include "base/processor.h"
#include "device/device.h"

namespace tenon::cpu {

/// `isa` must be one that this CPU supports. With `avoids_denormals`, steps flush them as
/// flushing_for() says.
std::unique_ptr<Device> open_device(int threads, Isa isa, bool use_bfloat16 = false,
                                    bool avoids_denormals = false);

}  // namespace tenon::cpu
