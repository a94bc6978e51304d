#pragma once

#include "onnx/import.h"
#include "ops/framework/builder.h"
#include "primitives/capabilities.h"
#include "tenon/trainer.h"

namespace tenon {

/// One step of training, for an Engine. Its first segment gives the loss and the gradients, and
/// its second segment updates the weights and the optimiser's states.
///
/// Inputs: the model's, with the weights among the optional ones; the target, if the loss has one;
/// the seed; the step's factors; and for each weight its gradient and then its states.
/// Outputs: the loss; each weight's gradient; and for each weight its new value and new states.
///
/// A gradient comes back in as an input, so that the second segment reads no view of an old weight.
struct StepGraph {
  onnx::Model model;
  std::optional<ValueInfo> target;
  /// Positions among the model's optional inputs.
  std::vector<size_t> weights;
};

StepGraph make_step_graph(const std::filesystem::path& path, const TrainerOptions& options,
                          const Capabilities& capabilities);

ElementType target_type(Loss loss, ElementType output);

/// A float64 scalar. `target` is null for Loss::given.
Value* add_mean_loss(Builder& builder, Loss loss, Value* output, Value* target);

}  // namespace tenon
