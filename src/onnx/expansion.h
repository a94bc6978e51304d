#pragma once

#include "onnx/catalog.h"

namespace tenon::onnx {

/// Throws if the graph would pass one of onnx/limits.h with its functions expanded, or if a
/// function calls itself. It expands nothing, so its time follows the file's size: a few functions
/// that each call the next twice would otherwise fill any memory.
void check_expansion(const GraphMessage& graph, const Catalog& catalog);

}  // namespace tenon::onnx
