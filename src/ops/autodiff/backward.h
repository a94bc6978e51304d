#pragma once

#include "base/function_ref.h"
#include "ops/framework/builder.h"
#include "ops/framework/inference.h"

namespace tenon {

/// What an operator's `gradient` hook works on. It is called only if some output has a gradient and
/// some input wants one. A gradient has the type and the shape of its value.
struct Backward {
  Builder& builder;
  const Node& node;
  /// One for each output; null for one that the loss does not depend on.
  std::vector<Value*> gradients;
  /// One for each input.
  std::vector<bool> wanted;
  /// One for each input. Null stands for zeros, and one that is not wanted is dropped.
  std::vector<Value*> results;

  const Attributes& attributes() const { return node.attributes; }
  Value* input(size_t index) const { return node.input(index); }
  Value* gradient() const { return gradients[0]; }
  bool wants(size_t index) const { return index < wanted.size() && wanted[index]; }

  /// Throws if the input's rank is not known at load.
  int64_t rank(size_t index) const;

  Value* add(std::string_view name, std::vector<Value*> inputs, Attributes attributes = {}) const {
    return builder.add(name, std::move(inputs), std::move(attributes));
  }
  /// A scalar of the type of `like`.
  Value* number(double value, const Value* like) const {
    return builder.scalar(like->fact.type, value);
  }
  Value* shape_of(Value* value) const { return add("Shape", {value}); }
  Value* zeros_like(Value* like) const;
  /// Undoes a broadcast: sums `value` down to the shape of `like`.
  Value* sum_like(Value* value, Value* like) const;

  /// Takes the gradients from other operators that mean the same. `build` is given stand-ins for
  /// the node's inputs, and returns one for its first output.
  void differentiate_as(FunctionRef<Value*(const std::vector<Value*>&)> build);
  /// The same for several outputs. It may leave out the last ones if they have no gradient.
  void differentiate_all_as(FunctionRef<std::vector<Value*>(const std::vector<Value*>&)> build);
};

/// `value` broadcast to the shape of `like`.
Value* expand_like(Builder& builder, Value* value, Value* like);
Value* reshape_like(Builder& builder, Value* value, Value* like);
/// The same elements, as a value of its own.
Value* stand_in_for(Builder& builder, Value* value);
/// The int64 numbers from 1 on, in the shape of `like`.
Value* number_elements(Builder& builder, Value* like);

/// Throws the error for a form of an operator that has no gradient, as in "with reduction mul".
[[noreturn]] void lack_gradient(std::string_view form);

/// Sets the gradient of a matmul's bias. `channel_axis` counts the result's axes from the end.
void differentiate_bias(Backward& backward, int64_t channel_axis);

/// A `shape` hook for an operator that is given its output's shape, as those of gradients often
/// are.
template <size_t Input>
void shape_from_input(Inference& inference) {
  if (std::optional<Dims> shape = inference.sizes(Input)) {
    inference.set_shape(std::move(*shape));
  }
}

// Hooks that serve many operators.

/// For one whose outputs do not change when its inputs change a little.
void no_gradient(Backward& backward);
/// For one whose output has only zeros and elements of its first input, wherever it puts them.
void gradient_of_movement(Backward& backward);
/// For one with a `formula`.
void gradient_of_formula(Backward& backward);

}  // namespace tenon
