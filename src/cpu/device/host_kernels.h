#pragma once

#include "base/os/processor.h"
#include "primitives/host_kernels.h"

namespace tenon::cpu {

const HostKernels& host_kernels(Isa isa);

}  // namespace tenon::cpu
