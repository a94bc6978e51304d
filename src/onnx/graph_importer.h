#pragma once

#include <functional>

#include "base/error.h"
#include "onnx/catalog.h"
#include "onnx/limits.h"
#include "onnx/scope.h"
#include "onnx/tensor_reader.h"

namespace tenon::onnx {

/// Runs `work`, and puts `place` in front of the message of any error from it.
template <typename Work>
void at_place(const std::string& place, Work work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", place, error.what());
  }
}

/// Turns the nodes of a file's graphs and functions into nodes of Graphs. It recurses, so they
/// must have passed check_expansion().
class GraphImporter {
 public:
  GraphImporter(const Catalog& catalog, TensorReader& reader, ModelInfo& info)
      : catalog_(catalog), reader_(reader), info_(info) {}

  std::map<std::string_view, Tensor> read_initializers(const GraphMessage& graph);

  /// Adds a graph whose inputs and initialisers `scope` defines, and returns its outputs.
  std::vector<Value*> add_nodes(const GraphMessage& graph, Scope& scope);

  /// All that the nodes so far have remarked, or "".
  std::string warning() const;

  /// Is told what each node gave, unless it is in the body of a function.
  std::function<void(const NodeMessage&, const Scope&, std::span<Value* const> results)> observer;

 private:
  class WrittenGraph;

  std::vector<Value*> add_graph(const GraphMessage& graph, std::span<Value* const> inputs,
                                Scope& scope);
  std::vector<Value*> add_node(const NodeMessage& message, size_t outputs_read, const Scope& scope);
  std::vector<Value*> call_function(const FunctionMessage& function, const NodeMessage& message,
                                    std::vector<Value*> inputs, const Scope& scope);
  Attributes read_attributes(const NodeMessage& message, const Scope& scope);

  const Catalog& catalog_;
  TensorReader& reader_;
  ModelInfo& info_;
  /// Each with the first node that made it.
  std::map<std::string, std::string> remarks_;
  /// How many more nodes the Gradient nodes may add.
  int64_t gradient_allowance_ = spare_gradient_nodes;
};

}  // namespace tenon::onnx
