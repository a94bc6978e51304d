#pragma once

#include <array>

#include "base/error.h"
#include "ops/operator.h"

namespace tenon {

/// One for each input of a node; null where it is left out.
using InputFacts = std::vector<const Fact*>;

using ImpliedSizes = std::vector<std::pair<InputAxis, int64_t>>;

/// What an operator's `type` and `shape` hooks work on.
struct Inference {
  const Attributes& attributes;
  const InputFacts& inputs;
  std::vector<Fact> outputs;
  /// If it is set, it collects what imply() is told.
  ImpliedSizes* implied = nullptr;

  /// Notes that `size`, if it is a free axis of the graph's inputs, has to be `needed`.
  void imply(const Dim& size, const Dim& needed) const;

  bool has(size_t index) const { return index < inputs.size() && inputs[index] != nullptr; }
  /// Throws if the input is left out.
  const Fact& input(size_t index) const;
  const Dims& shape(size_t index) const;
  int64_t rank(size_t index) const { return std::ssize(shape(index)); }

  /// An input's elements, if they are integers that follow from the sizes.
  std::optional<Dims> elements(size_t index) const;
  /// The same for an input that must hold integers, with unknowns for those that depend on data.
  /// Absent only if their number is unknown.
  std::optional<Dims> sizes(size_t index) const;
  /// The same, but present only if all are constant.
  std::optional<Integers> integers(size_t index) const;

  /// Both do nothing for an optional output that the node lacks.
  void set_type(ElementType type, size_t output = 0);
  void set_shape(Dims shape, size_t output = 0);
  void set_elements(std::optional<Dims> elements) { outputs[0].elements = std::move(elements); }
};

/// Two sizes that had to agree and do not. It says where they are, so that a message can trace
/// them to the model's inputs.
class SizeMismatch : public Error {
 public:
  /// `input` counts the node's inputs here.
  using Sides = std::array<InputAxis, 2>;

  SizeMismatch(const std::string& message, Sides sides)
      : Error(ErrorCode::invalid_argument, message), sides_(sides) {}

  const Sides& sides() const { return sides_; }

 private:
  Sides sides_;
};

InputFacts facts_at_load(const Node& node);

/// The facts about a node's outputs, given those about its inputs.
std::vector<Fact> infer(const Node& node, const InputFacts& inputs, size_t output_count,
                        ImpliedSizes* implied = nullptr);

/// Throws the error for inputs or attributes that an operator cannot take.
template <typename... Arguments>
[[noreturn]] void reject(fmt::format_string<const Arguments&...> format,
                         const Arguments&... arguments) {
  fail<Arguments...>(ErrorCode::invalid_argument, format, arguments...);
}

/// A `type` hook for operators whose inputs all have one type.
ElementType common_type(const Inference& inference);

/// A `shape` hook for operators whose output is shaped like their first input.
void same_shape(Inference& inference);

/// An axis from 0, given one that may count from the end. Throws if it is out of range.
int64_t resolve_axis(int64_t axis, int64_t rank);

/// The axis of the first input that the attribute "axis" names.
int64_t axis_of(const Inference& inference, int64_t fallback);

/// For each axis, whether `axes` names it. Throws if one is named twice.
std::vector<bool> mark_axes(const Integers& axes, int64_t rank);

/// NumPy's broadcasting rule; nothing if the shapes are known not to fit.
std::optional<Dims> try_broadcast(const Dims& left, const Dims& right);
/// The same, but it throws.
Dims broadcast_shapes(const Dims& left, const Dims& right);

}  // namespace tenon
