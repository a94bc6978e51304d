#pragma once

#include "base/function_ref.h"
#include "ops/framework/inference.h"
#include "ops/framework/recorder.h"

namespace tenon {

/// An input of Lowering::call(). One that decides a shape must be a tensor. A default one is left
/// out.
struct Argument {
  Argument() = default;
  Argument(View operand) : view(std::move(operand)) {}
  Argument(Tensor tensor) : constant(std::move(tensor)) {}
  Argument(const Integers& values) : constant(Tensor::from({std::ssize(values)}, values)) {}

  View view;
  std::optional<Tensor> constant;
};

/// What an operator's `lower` hook works on. Every size is constant by now. The hook puts a view of
/// each output in `results`.
struct Lowering {
  const Node& node;
  Recorder& recorder;
  /// The facts that the `shape` hook saw and gave.
  const Inference& facts;
  /// An input gets a buffer only if it is asked for.
  FunctionRef<View(size_t)> view_of_input;
  std::vector<View> results{};

  const Attributes& attributes() const { return node.attributes; }

  /// Its results may lie in any way, since a back end that fuses regions reads them where they are.
  /// An operator that call() lowers does not have that freedom.
  bool may_give_any_view() const {
    return recorder.capabilities().fuses_regions && !node.outputs.empty();
  }

  /// A default View if the input is left out.
  View input(size_t index) const { return facts.has(index) ? view_of_input(index) : View{}; }

  /// The elements of one of the operator's `shape_inputs`; none if it is left out.
  Integers integers(size_t index) const;

  Shape output_shape(size_t index = 0) const;
  ElementType output_type(size_t index = 0) const { return facts.outputs[index].type; }

  /// Lowers another operator, which needs a `formula` or a `lower` hook. No `import` hook runs, and
  /// no rewrite sees it.
  View call(std::string_view name, const std::vector<Argument>& arguments,
            Attributes attributes = {}) const;
  std::vector<View> call_many(std::string_view name, const std::vector<Argument>& arguments,
                              Attributes attributes, size_t output_count) const;
};

/// Records what `node` does, and returns a view of each of its outputs.
std::vector<View> lower(const Node& node, Recorder& recorder, const Inference& facts,
                        FunctionRef<View(size_t)> view_of_input);

/// Computes a node's outputs now, on the host, with the reference kernels. Every input that it
/// reads must be a constant.
std::vector<Tensor> evaluate(const Node& node, const Inference& facts);

/// [outer, length, inner], as the axes lie in memory.
Shape slabs_around(const View& view, int64_t axis);

/// Runs a primitive that works on rows, such as Sort or Scan, along one axis of `input`. The result
/// is shaped like the input, with `length` elements along that axis. If `least_columns` or more lie
/// between the axis' elements in memory, it gets [outer, length, inner], and nothing is transposed.
View emit_along_axis(Recorder& recorder, Primitive primitive, const View& input, int64_t axis,
                     ElementType type, int64_t length, int64_t least_columns = INT64_MAX);

}  // namespace tenon
