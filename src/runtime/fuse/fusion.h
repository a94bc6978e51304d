#pragma once

#include "runtime/plan/plan.h"

namespace tenon {

/// Rewrites a plan's operations so that fewer values pass through memory, for a device that has
/// Capabilities::fuses_regions or least_fused_bytes.
///
/// Copies and element-wise programs move into the maps that read them, through any views, concats
/// and pads, and then into the epilogue of the GEMM that they read. A copy that remains goes too if
/// the operations on one side can use the other side where it lies, as when a convolution writes
/// straight into a Concat's result.
void fuse_regions(Plan& plan, std::span<const Region::Buffer> buffers, const Device& device);

}  // namespace tenon
