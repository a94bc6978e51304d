#pragma once

#include "graph/graph.h"
#include "onnx/messages.h"

namespace tenon::onnx {

/// How messages name a node. One without a name goes by its first output.
Origin origin_of(const NodeMessage& node);

/// The nodes in an order in which each follows those that it reads: the file's own order, if that
/// is one. Throws if they form a cycle.
std::vector<const NodeMessage*> in_running_order(const std::vector<NodeMessage>& nodes);

}  // namespace tenon::onnx
