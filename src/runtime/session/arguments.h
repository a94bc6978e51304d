#pragma once

// Checks on what the caller passes to a run.

#include <unordered_map>

#include "onnx/import.h"

namespace tenon {

/// What the caller gave for the graph's inputs, checked and in their order, with the defaults.
std::vector<Datum> arrange_inputs(const onnx::Model& model, const NamedTensors& given);
std::vector<Datum> arrange_inputs(const onnx::Model& model, const NamedData& given);

/// Those of the graph's inputs, in their order.
std::vector<std::string> input_names_of(const onnx::Model& model);

/// The positions of inputs or outputs, by their names. Of two with one name, the first counts.
class NameIndex {
 public:
  explicit NameIndex(const std::vector<ValueInfo>& infos = {});

  std::optional<size_t> find(const std::string& name) const;

 private:
  std::unordered_map<std::string, size_t> positions_;
};

/// Where each of these is among the model's outputs.
std::vector<size_t> output_positions(const onnx::Model& model, const NameIndex& outputs,
                                     const std::vector<std::string>& names);

}  // namespace tenon
