// Folds a BatchNormalization into the Conv before it, so that the weights which are rounded or
// quantised are those that run.

#include <cmath>

#include "base/numeric/elements.h"
#include "passes/rewrite.h"
#include "tools/convert/steps.h"

namespace tenon::conversion {
namespace {

using Reals = std::vector<double>;

/// Empty unless it is a float32 constant with one element for each filter.
Reals by_filter(const Draft& draft, Name name, int64_t filters) {
  const Weight* weight = draft.constant(name);
  const bool fits =
      weight != nullptr && weight->type == ElementType::float32 && weight->shape == Shape{filters};
  return fits ? elements_of<double>(weight->load()) : Reals();
}

Weight scaled_by_filter(const Weight& weights, const Reals& factors) {
  return Weight::computed(weights.type, weights.shape, [weights, factors] {
    Tensor tensor = weights.load();
    const std::span<float> values = tensor.values<float>();
    const size_t taps = values.size() / factors.size();
    for (size_t index = 0; index < values.size(); ++index) {
      values[index] = static_cast<float>(values[index] * factors[index / taps]);
    }
    return tensor;
  });
}

/// The parameters must be float32 constants, and the factors too small to overflow a weight.
bool fold(Draft& draft, NodeMessage& convolution, const NodeMessage& norm) {
  const Weight* weights = draft.constant(input_of(convolution, 1));
  const Attributes attributes = draft.document.attributes_of(norm);
  if (weights == nullptr || weights->type != ElementType::float32 || weights->shape.empty() ||
      norm.outputs.size() != 1 || attributes.flag("training_mode")) {
    return false;
  }
  const int64_t filters = weights->shape[0];
  Reals bias = input_of(convolution, 2).empty() ? Reals(filters)
                                                : by_filter(draft, convolution.inputs[2], filters);
  Reals factors = by_filter(draft, input_of(norm, 1), filters);
  const Reals shift = by_filter(draft, input_of(norm, 2), filters);
  const Reals mean = by_filter(draft, input_of(norm, 3), filters);
  const Reals variance = by_filter(draft, input_of(norm, 4), filters);
  if (bias.empty() || factors.empty() || shift.empty() || mean.empty() || variance.empty()) {
    return false;
  }
  for (int64_t filter = 0; filter < filters; ++filter) {
    factors[filter] /= std::sqrt(variance[filter] + attributes.real("epsilon", 1e-5F));
    bias[filter] = (bias[filter] - mean[filter]) * factors[filter] + shift[filter];
  }
  if (!std::ranges::all_of(factors, is_safe_to_fold)) {
    return false;
  }
  const std::string stem(convolution.inputs[1]);
  convolution.inputs = {
      convolution.inputs[0],
      draft.add_weight(stem + "_scaled", scaled_by_filter(*weights, factors)),
      draft.add_weight(stem + "_bias", Weight::of(make_tensor(weights->type, {filters}, bias)))};
  convolution.outputs = norm.outputs;
  return true;
}

}  // namespace

/// Nothing else may read the Conv's result or its weights.
bool fold_batch_norms(Draft& draft) {
  std::unordered_map<Name, int64_t> readers = draft.count_readers();
  bool has_changed = false;
  for_each_graph(draft.graph(), [&](GraphMessage& graph) {
    std::unordered_map<Name, NodeMessage*> convolutions;
    for (NodeMessage& node : graph.nodes) {
      if (draft.is(node, "Conv") && readers[node.outputs[0]] == 1 &&
          readers[input_of(node, 1)] == 1) {
        convolutions[node.outputs[0]] = &node;
      }
      const auto found = convolutions.find(input_of(node, 0));
      if (draft.is(node, "BatchNormalization") && found != convolutions.end() &&
          fold(draft, *found->second, node)) {
        // The sweep drops a node without outputs.
        node.outputs.clear();
        has_changed = true;
      }
    }
  });
  return has_changed;
}

}  // namespace tenon::conversion
