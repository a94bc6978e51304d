#pragma once

// What a file may ask of the reader. Each limit lies far above any real model, and is stated in
// docs/limits.md.

#include <cstdint>

#include "base/error.h"

namespace tenon::onnx {

/// Of subgraphs and calls of functions, which are walked by recursion.
inline constexpr int max_depth = 100;
/// A subgraph lies three messages below its graph.
inline constexpr int max_message_depth = 4 * max_depth;
/// Protobuf's writers stop at half of this.
inline constexpr std::uint64_t max_field_bytes = 0xffffffff;

/// With the functions expanded. A node takes 1 to 3 KB to load, and more if it expands.
inline constexpr std::int64_t max_nodes = 1'000'000;
/// What the nodes that come from functions would take in a file.
inline constexpr std::int64_t max_expanded_bytes = std::int64_t{1} << 31;

/// What all Gradient nodes may add, and how much more for each node before them. A gradient of a
/// gradient multiplies the graph.
inline constexpr std::int64_t spare_gradient_nodes = 20'000;
inline constexpr std::int64_t gradient_nodes_per_node = 100;

/// Made dense, a sparse tensor may take this many times the bytes that it has in the file.
inline constexpr std::int64_t max_sparse_growth = 1024;
/// What all of a model's sparse tensors may take beyond that.
inline constexpr std::int64_t spare_dense_bytes = std::int64_t{1} << 30;

inline void require_sane_depth(int depth) {
  if (depth > max_depth) {
    fail(ErrorCode::invalid_graph, "subgraphs and functions are nested more than {} deep",
         max_depth);
  }
}

inline void require_sane_size(std::int64_t node_count) {
  if (node_count > max_nodes) {
    fail(ErrorCode::invalid_graph, "with its functions expanded, it has more than {} nodes",
         max_nodes);
  }
}

}  // namespace tenon::onnx
