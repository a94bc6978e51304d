#pragma once

#include "base/float_mode.h"
#include "primitives/primitive.h"

namespace tenon::cpu {

/// What an operation's step flushes on a processor that is slow on denormals. It flushes only if it
/// multiplies, and if nothing in it tells a denormal from zero, as a logarithm or a comparison
/// does.
Flushing flushing_for(const Operation& operation);

}  // namespace tenon::cpu
