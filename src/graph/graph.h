#pragma once

#include <deque>
#include <list>
#include <string>
#include <vector>

#include "graph/attributes.h"
#include "graph/fact.h"

namespace tenon {

struct Node;
struct Operator;

/// A graph input, a constant, or an output of a node.
struct Value {
  /// Its position among the graph's values, for tables that are indexed by value.
  size_t id = 0;
  Fact fact;
  /// Null for an input or a constant.
  Node* producer = nullptr;
  /// How many node inputs and graph outputs read it.
  int64_t uses = 0;
  /// Set by Graph::replace().
  Value* replacement = nullptr;

  bool is_constant() const { return producer == nullptr && fact.constant; }
};

/// The node of the user's file that a node stands for. Messages name this one.
struct Origin {
  std::string operator_name;
  std::string node_name;
  std::string domain{};

  /// For example: MatMul "encoder/q_proj"
  std::string description() const;
};

struct Node {
  const Operator* op = nullptr;
  Origin origin;
  Attributes attributes;
  /// Null for an optional input that is left out.
  std::vector<Value*> inputs;
  std::vector<Value*> outputs;
  /// Nothing reads its outputs any more; Graph::erase_dead_nodes() drops it.
  bool dead = false;

  /// Null if the input is left out, at the end of the list too.
  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Value* output() const { return outputs[0]; }
};

/// Nodes in an order in which they can run. A value counts its readers but does not list them:
/// patterns are matched from a result backwards, and every edit then takes constant time.
class Graph {
 public:
  using Position = std::list<Node>::iterator;

  Graph() = default;
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) noexcept = default;

  Value* add_input(Fact fact);
  Value* add_constant(const Tensor& tensor);
  void add_output(Value* value);

  /// Adds a node before `position`, with one new output for each fact.
  Node& insert(Position position, Node node, std::vector<Fact> output_facts);

  /// Hands the readers of `old_value` to `new_value`, and marks dead what nothing needs any more.
  /// Readers keep the old pointer until follow_replacements() visits them.
  void replace(Value* old_value, Value* new_value);
  static void follow_replacements(std::vector<Value*>& values);

  /// Drops the nodes that no output depends on, and brings the outputs up to date.
  void erase_dead_nodes();

  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<Value*>& outputs() const { return outputs_; }
  std::deque<Value>& values() { return values_; }
  size_t value_count() const { return values_.size(); }

 private:
  Value* add_value(Fact fact);
  static void retire_if_unused(Value* value);

  std::list<Node> nodes_;
  std::deque<Value> values_;
  std::vector<Value*> inputs_;
  std::vector<Value*> outputs_;
  /// Most passes change nothing, and need not walk the graph again to find what died.
  bool may_have_dead_ = false;
};

}  // namespace tenon
