#pragma once

#include <span>
#include <string_view>

#include "graph/graph.h"
#include "ops/traits.h"
#include "primitives/primitive.h"

namespace tenon {

struct Backward;
struct Computation;
struct Formula;
struct Import;
struct Inference;
struct Lowering;

inline constexpr size_t variadic = 1 << 30;

/// The element types that an operator's first input may have.
/// Only `containers` lets any input be a sequence, a map or an optional.
enum class Accepts : std::uint8_t { anything, numbers, floats, integers, booleans, containers };

/// Everything about one operator. A hook that is null takes its default.
struct Operator {
  std::string_view name;
  /// What a file may give it. Rewrites may give it more.
  size_t min_inputs = 1;
  size_t max_inputs = 1;
  size_t max_outputs = 1;
  /// Names, separated by spaces, from all opsets. With "*" among them, any other is ignored with a
  /// warning.
  std::string_view attributes{};
  Accepts accepts = Accepts::anything;
  /// Bit i is set if the elements of input i decide an output's shape. They are known by the time
  /// the node is lowered.
  unsigned shape_inputs = 0;
  /// It reads its inputs' shapes and not their elements, so `shape` alone gives its result.
  bool reads_only_shapes = false;
  /// Made by rewrites, and never found in a file.
  bool internal = false;
  Traits traits{};

  /// Brings a node of an older opset up to date, or expands it into other operators.
  void (*import)(Import&) = nullptr;
  /// For an element-wise operator: its value. The three hooks below then follow from this one.
  Term (*formula)(Formula&) = nullptr;
  /// Checks the inputs' types and returns the outputs'. By default it is that of the first input.
  ElementType (*type)(const Inference&) = nullptr;
  /// Instead of `type`, where the outputs' types differ or are wrapped: sets each of them.
  void (*types)(Inference&) = nullptr;
  /// Sets the outputs' shapes, if it can. It is called only when every input's rank is known.
  void (*shape)(Inference&) = nullptr;
  /// Emits primitives. It is not called if every output is empty.
  void (*lower)(Lowering&) = nullptr;
  /// Instead of `lower`: runs on the host, as a stage of its own. It is never folded or merged with
  /// a twin, so it may draw random numbers. `shape` is then optional.
  void (*compute)(Computation&) = nullptr;
  /// For a device with memory of its own: builds nodes that do the work of `compute` in a plan. If
  /// it gives no results, the node stays on the host.
  void (*on_device)(Import&) = nullptr;
  /// How `lower` will use an input, if that is a constant. By default: as it is.
  WeightUse (*weight_use)(const Node&, size_t input) = nullptr;
  /// Builds the gradients of the inputs from those of the outputs, in ordinary operators. One with
  /// a `formula` needs none: that is differentiated.
  void (*gradient)(Backward&) = nullptr;
  /// Changes the traits that depend on a node's attributes or inputs.
  void (*refine_traits)(const Node&, Traits&) = nullptr;

  /// For an entry of a table that a function makes.
  constexpr Operator with(Traits own, void (*refine)(const Node&, Traits&) = nullptr) const {
    Operator op = *this;
    op.traits = own;
    op.refine_traits = refine;
    return op;
  }
  bool is_shape_input(size_t input) const { return input < 32 && (shape_inputs >> input & 1) != 0; }
};

/// A file of src/ops that defines an `extern constexpr OperatorTable` is found by the build.
using OperatorTable = std::span<const Operator>;

Traits traits_of(const Node& node);

/// The `refine_traits` hook of an operator that gathers from its first input.
inline void note_table_lookup(const Node& node, Traits& traits) {
  if (node.inputs[0]->is_constant() && node.inputs[0]->fact.rank() >= 2) {
    traits.role = Role::lookup;
  }
}

bool is_operator(const Node& node, std::string_view name);

/// The node that makes `value`, if it is of this operator. A null is passed on.
Node* made_by(const Value* value, std::string_view name);

/// The operator of this name, or null.
const Operator* find_operator(std::string_view name);

/// In the order of their names. One outside the default domain is named like "ai.onnx.ml.Scaler".
std::span<const Operator* const> all_operators();

}  // namespace tenon
