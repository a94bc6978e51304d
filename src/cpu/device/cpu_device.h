#pragma once

#include "base/os/processor.h"
#include "device/device.h"
#include "primitives/host_kernels.h"

namespace tenon::cpu {

/// `isa` must be one that this CPU supports.
std::unique_ptr<Device> open_device(int threads, Isa isa, bool use_bfloat16 = false);

/// It has the reference kernels alone, and so shares no fault with a fast one.
std::unique_ptr<Device> open_reference_device();

const HostKernels& host_kernels(Isa isa);

}  // namespace tenon::cpu
