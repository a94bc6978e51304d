#pragma once

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// For a Sort that wants only the first place, and puts NaN first. Nothing for others.
std::optional<Step> prepare_arg_max(const Machine& machine, const Sort& sort,
                                    const Operation& operation);

}  // namespace tenon::cpu
