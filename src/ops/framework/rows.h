#pragma once

#include "ops/framework/recorder.h"

namespace tenon {

/// Runs a primitive that works on rows, such as Sort or Scan, along one axis of `input`. The result
/// is shaped like the input, with `length` elements along that axis.
View emit_along_axis(Recorder& recorder, Primitive primitive, const View& input, int64_t axis,
                     ElementType type, int64_t length);

}  // namespace tenon
