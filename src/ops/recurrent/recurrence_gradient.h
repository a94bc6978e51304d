#pragma once

#include "ops/framework/lowering.h"

namespace tenon {

/// One direction of a recurrent layer with the usual functions, in the order of its own steps.
struct RecurrentSteps {
  /// [steps, batch, gates * hidden].
  View projected;
  /// [steps, batch, hidden], both.
  View hidden;
  View of_hidden;
  /// [gates * hidden, hidden].
  View weights;
  /// [hidden], for a GRU.
  View candidate_bias;
  /// [batch, hidden], all four.
  View initial_hidden;
  View initial_cell;
  View of_final_hidden;
  View of_final_cell;
};

/// Each is shaped like what it is the gradient of. Those that the cell lacks are left out.
struct RecurrentGradients {
  View projected;
  View weights;
  View candidate_bias;
  View initial_hidden;
  View initial_cell;
};

/// Whether the function below takes the layer.
bool has_usual_cell(const Recurrence& recurrence);

/// There is at least one step.
RecurrentGradients differentiate_steps(const Lowering& lowering, const Recurrence& recurrence,
                                       const RecurrentSteps& steps);

}  // namespace tenon
