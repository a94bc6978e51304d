#pragma once

#include "ops/operator.h"

namespace tenon {

/// Adds nodes at one place in a graph, on behalf of one of the user's nodes, and infers their
/// outputs as it goes.
class Builder {
 public:
  Builder(Graph& graph, Graph::Position position, Origin origin)
      : graph_(graph), position_(position), origin_(std::move(origin)) {}

  Graph& graph() const { return graph_; }
  void set_origin(Origin origin) { origin_ = std::move(origin); }

  Node& add_node(const Operator& op, std::vector<Value*> inputs, Attributes attributes,
                 size_t output_count);

  /// Adds a node of one output, with the inputs and attributes of the newest opset.
  Value* add(std::string_view name, std::vector<Value*> inputs, Attributes attributes = {});

  Value* constant(const Tensor& tensor) { return graph_.add_constant(tensor); }
  Value* scalar(ElementType type, double value);
  Value* integers(const Integers& values);
  Value* cast(Value* value, ElementType type);

  Value* reshape(Value* value, const Integers& shape);
  /// The positions from `start` up to `end` of one axis. Both may count from its end.
  Value* slice(Value* value, int64_t axis, int64_t start,
               int64_t end = std::numeric_limits<int64_t>::max());
  /// As an int64 scalar.
  Value* size_along(Value* tensor, int64_t axis);

  /// The axes from `first` to the last of `tensor`, whose rank need not be known yet.
  Value* axes_from(int64_t first, Value* tensor);

  /// `value` with axes of size 1 appended, so that its first axis meets `axis` of `tensor`.
  Value* align_to_axis(Value* value, Value* tensor, int64_t axis);

 private:
  Value* rank_of(Value* tensor);

  Graph& graph_;
  Graph::Position position_;
  Origin origin_;
};

/// A node of the file on its way into the graph. An `import` hook edits `inputs` and `attributes`,
/// or builds other nodes and lists their values in `results`.
struct Import {
  Builder& builder;
  int64_t opset;
  std::vector<Value*> inputs;
  Attributes attributes;
  size_t output_count;
  /// Nothing reads the outputs past this many.
  size_t outputs_read;
  std::vector<Value*> results{};
  /// What the user should know of a node that loads all the same. Null where nobody listens.
  std::vector<std::string>* remarks = nullptr;

  void remark(std::string text) const;
  /// Throws if the input is left out.
  Value* required(size_t index) const;
  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  void set_input(size_t index, Value* value);

  /// Turns an attribute of integers, if it is there, into the input that later opsets use.
  void move_to_input(std::string_view attribute, size_t index);
};

/// `data` + `addend`, for an operator whose result has the shape of its data. `name` is the
/// addend's in the error for one that would widen the data. Without an addend, it gives `data`.
Value* add_within_shape(Builder& builder, Value* data, Value* addend, std::string_view name);

/// The outputs of an operator of `opset`, imported as if it stood in the place of `node`. Unlike
/// Builder::add(), it runs that operator's `import` hook.
std::vector<Value*> import_as(const Import& node, std::string_view name, int64_t opset,
                              std::vector<Value*> inputs);

/// Imports a node of the standard operator `name`, at the newest opset, on behalf of `node`.
/// Unlike Builder::add(), it runs that operator's `import` hook.
std::vector<Value*> delegate(const Import& node, std::string_view name, std::vector<Value*> inputs,
                             Attributes attributes, size_t output_count = 1);

/// `value` + `addend`, which may be null.
Value* add_if_present(Builder& builder, Value* value, Value* addend);

}  // namespace tenon
