#pragma once

#include <filesystem>
#include <string_view>

#include "graph/graph.h"
#include "tenon/session.h"

namespace tenon::onnx {

/// A model as its file describes it. Its constants may point into the file.
struct Model {
  Graph graph;
  /// The graph's inputs are `inputs`, then `optional_inputs`.
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> optional_inputs;
  /// One for each optional input.
  std::vector<Tensor> defaults;
  std::vector<ValueInfo> outputs;
  ModelInfo info;
  /// Its inputs that are declared with no axes take any shape.
  bool has_open_scalars = false;
  /// The main graph's values, under the file's names.
  std::vector<std::pair<std::string, Value*>> named_values;
};

/// Runs `work`, which reads the model in `bytes`, and reports what it throws as a fault of that.
void blaming_file(std::string_view bytes, FunctionRef<void()> work);

/// What an input that is declared with no axes may be.
enum class Scalars : std::uint8_t { as_declared, any_shape_where_free };

/// The initialisers that `fed` names become optional inputs, for training. If it names any, the
/// graph has no outputs yet: the caller makes its own from `named_values`.
Model read_model(const std::filesystem::path& path, const SessionOptions& options = {},
                 Scalars scalars = Scalars::as_declared, std::span<const std::string> fed = {});

/// The bytes must outlive the model's constants.
Model read_model_from_bytes(std::string_view bytes, const SessionOptions& options = {},
                            Scalars scalars = Scalars::as_declared);

/// Fills in what an encoded ModelProto says about itself in words.
void read_metadata(std::string_view model, ModelInfo& info);

}  // namespace tenon::onnx
