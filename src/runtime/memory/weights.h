#pragma once

#include <map>

#include "device/device.h"
#include "runtime/memory/shared_weights.h"
#include "runtime/plan/stages.h"

namespace tenon {

/// The forms that constants have been loaded in, by the address of their elements. Subgraphs often
/// read the same constants, and share them through this. It serves one model while that loads: all
/// its constants exist from the start, so one address means one content.
struct LoadedWeights {
  struct Form {
    ElementType type;
    Shape shape;
    WeightUse use;
    Weight weight;
  };

  const Weight& load(const Tensor& constant, const WeightUse& use, Device& device);

  std::map<const void*, std::vector<Form>> forms;
  /// Absent if the model is to share none with other models.
  std::optional<WeightSharing> sharing;
};

/// A graph's constants, in a device's memory and in the form that each reader wants.
class Weights {
 public:
  /// Moves the constants out of the graph, one at a time. The graph keeps its own copy of those
  /// that planning reads, and afterwards nothing points into the model's file.
  Weights(Graph& graph, const std::vector<Stage>& stages, Device& device, LoadedWeights& loaded);

  /// Null if that input is no constant, or one that only planning reads.
  const Weight* find(const Node& node, size_t input) const;

 private:
  std::map<std::pair<const Node*, size_t>, Weight> by_reader_;
};

}  // namespace tenon
