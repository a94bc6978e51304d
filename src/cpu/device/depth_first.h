#pragma once

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// Adds one step for the chain that starts at the first operation, if one is estimated to be
/// quicker than its parts. Returns how many operations that does, or 0. `alone` prepares steps for
/// one thread.
size_t add_depth_first_step(const Machine& machine, Device& alone, const Region& region,
                            Schedule& schedule);

}  // namespace tenon::cpu
