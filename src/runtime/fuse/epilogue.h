#pragma once

#include "runtime/fuse/map.h"

namespace tenon {

/// A MatMul or a Convolution that also does `map`, which reads each element of its output once.
/// Nothing if the map's other operands are more than an Epilogue's program can have.
std::optional<PlannedOperation> with_epilogue(const PlannedOperation& gemm, const Map& map);

}  // namespace tenon
