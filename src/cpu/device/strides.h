#pragma once

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// See Device::takes_strides(). Maps must keep their vectors, and a convolution's pixels may lie
/// apart, as those of a Concat's or a Split's part do.
bool takes_strides(const Machine& machine, const Operation& operation);

}  // namespace tenon::cpu
