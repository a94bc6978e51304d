#pragma once

#include "ops/framework/inference.h"

namespace tenon {

/// What folding may spend on one model, so that a small file cannot make its own loading take all
/// the memory or hours. A node that does not fit is left for the runs to compute.
///
/// A budget serves all the folding on its thread while it lives. One that is made meanwhile, as for
/// a subgraph, adds nothing.
class FoldBudget {
 public:
  /// It grows with the constants of the graph and of its subgraphs.
  explicit FoldBudget(const Graph& graph);
  ~FoldBudget();
  FoldBudget(const FoldBudget&) = delete;
  FoldBudget& operator=(const FoldBudget&) = delete;

  /// Takes the cost of computing a node from its constant inputs, if there is enough.
  static bool take(const Node& node, const Inference& facts);

 private:
  double bytes_ = 0;
  double steps_ = 0;
};

}  // namespace tenon
