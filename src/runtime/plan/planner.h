#pragma once

#include "runtime/memory/weights.h"
#include "runtime/plan/plan.h"

namespace tenon {

/// Plans a stage. There is one fact for each of its inputs, with a fixed shape, and with the
/// elements if they decide shapes. `input_names` are those of the graph's inputs, for messages.
std::shared_ptr<const Plan> make_plan(const Stage& stage, const std::vector<Fact>& inputs,
                                      const Weights& weights, Device& device,
                                      const std::vector<std::string>& input_names);

}  // namespace tenon
