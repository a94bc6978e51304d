#pragma once

#include "onnx/import.h"
#include "primitives/abilities.h"

namespace tenon {

/// Applies the rewrites that the options ask for, and adds a warning for one that cannot be had.
void rewrite_model(onnx::Model& model, const SessionOptions& options, const Abilities& abilities);

}  // namespace tenon
