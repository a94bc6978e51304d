#pragma once

#include "onnx/import.h"
#include "passes/precision/mixing.h"
#include "primitives/capabilities.h"

namespace tenon {

/// Applies the rewrites that the options ask for, and adds a warning for one that cannot be had.
/// Returns what mixed precision noted, if that was one of them.
std::optional<precision::Mixing> rewrite_model(onnx::Model& model, const SessionOptions& options,
                                               const Capabilities& capabilities);

}  // namespace tenon
