#pragma once

// Convolutions whose windows lie mostly in the padding, as wide dilations and small volumes do. The
// output is cut into boxes whose pixels use the same taps, and each box is a GEMM of those alone.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// Whether that is estimated to be quicker. It changes the last bits, so it does not depend on the
/// batch or the threads.
bool pays_to_clip(const Convolution& convolution, const Operation& operation);

/// For one that it pays for, with filters in panels.
Step prepare_clipped(const Machine& machine, const Convolution& convolution,
                     const Operation& operation);

}  // namespace tenon::cpu
