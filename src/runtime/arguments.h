#pragma once

// Checks on what the caller passes to a run.

#include "onnx/import.h"

namespace tenon {

/// What the caller gave for the graph's inputs, checked and in their order, with the defaults.
std::vector<Datum> arrange_inputs(const onnx::Model& model, const NamedTensors& given);
std::vector<Datum> arrange_inputs(const onnx::Model& model, const NamedData& given);

/// Those of the graph's inputs, in their order.
std::vector<std::string> input_names_of(const onnx::Model& model);

/// Where each of these is among the model's outputs.
std::vector<size_t> output_positions(const onnx::Model& model,
                                     const std::vector<std::string>& names);

}  // namespace tenon
