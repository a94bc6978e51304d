#pragma once

// float16 and bfloat16 on the float32 kernels.

#include <optional>

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// `type` is the half type.
void widen(ElementType type, const std::uint16_t* halves, float* floats, int64_t count);
/// Rounds to the nearest value, ties to even.
void narrow(ElementType type, const float* floats, std::uint16_t* halves, int64_t count);

/// A step that widens the half-precision inputs, has `device` run the operation in float32, and
/// narrows the output. Nothing if the operation is not one that gains by that.
std::optional<Step> prepare_widened(const Machine& machine, Device& device,
                                    const Operation& operation);

}  // namespace tenon::cpu
