#pragma once

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// For any type, and any kind. It suits float32 only for products and for short rows.
Step prepare_typed_reduce(const Machine& machine, const Reduce& reduce, const Operation& operation);

}  // namespace tenon::cpu
