#pragma once

#include <unordered_map>

#include "onnx/document.h"
#include "ops/operator.h"

namespace tenon::conversion {

using onnx::AttributeMessage;
using onnx::GraphMessage;
using onnx::NodeMessage;
using onnx::Weight;

using Name = std::string_view;
using Names = std::vector<Name>;
using NameSet = std::unordered_set<Name>;
using Nodes = std::vector<NodeMessage>;

/// A document that is being converted. After flatten(), its nodes are in running order, no two
/// values or nodes share a name even across subgraphs, and every constant is one of its weights.
class Draft {
 public:
  Draft(onnx::Document& source, std::span<const CustomOperator> custom)
      : document(source), custom_operators(custom) {}

  GraphMessage& graph() const { return document.model.graph; }
  /// Of the default domain; 0 if the model has none.
  int64_t opset() const;

  /// `wanted`, or that with a number if it is taken.
  Name new_value(std::string wanted);
  Name new_node_name(std::string wanted);
  Name add_weight(std::string wanted, Weight weight);

  /// Null unless `name` is a weight that no run can override.
  const Weight* constant(Name name) const;

  /// A node of the default domain, named after its first output.
  NodeMessage make_node(Name operator_name, Names inputs, Names outputs,
                        const Attributes& attributes = {});
  /// Appends such a node, with one new output, and returns that.
  Name append(Nodes& nodes, Name operator_name, Names inputs, std::string output,
              const Attributes& attributes = {});

  /// True for this operator of the default domain, unless something else has taken its name.
  bool is(const NodeMessage& node, Name operator_name) const;
  /// Null unless the node is one of the standard's operators, with the standard's meaning.
  const Operator* standard_operator(const NodeMessage& node) const;
  /// Those of that operator, or the defaults.
  Traits traits_of(const NodeMessage& node) const;
  bool is_among(const NodeMessage& node, std::initializer_list<Name> operator_names) const;

  /// In every node and among the weights, but not among the inputs and outputs of the main graph.
  void rename(Name value, Name new_name);

  /// Drops the nodes and weights that no output needs, and brings `names_read` up to date.
  void sweep();
  /// How many inputs of nodes and outputs of graphs each value is.
  std::unordered_map<Name, int64_t> count_readers() const;

  onnx::Document& document;
  std::span<const CustomOperator> custom_operators;
  /// The inputs of the main graph.
  NameSet inputs;

 private:
  Name claim(NameSet& taken, std::string wanted);

  NameSet value_names_;
  NameSet node_names_;
};

/// Visits a graph, and then its subgraphs at any depth.
void for_each_graph(GraphMessage& graph, FunctionRef<void(GraphMessage&)> visit);

/// "" if the input is left out.
Name input_of(const NodeMessage& node, size_t index);

bool has_subgraphs(const NodeMessage& node);
NameSet outputs_of(const GraphMessage& graph);

}  // namespace tenon::conversion
