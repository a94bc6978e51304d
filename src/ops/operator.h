#pragma once

#include <span>
#include <string_view>

#include "graph/graph.h"
#include "primitives/primitive.h"

namespace tenon {

struct Formula;
struct Import;
struct Inference;
struct Lowering;

inline constexpr size_t variadic = 1 << 30;

/// The element types that an operator's first input may have.
enum class Accepts : std::uint8_t { anything, numbers, floats, booleans };

/// Everything about one operator. A hook that is null takes its default.
struct Operator {
  std::string_view name;
  /// What a file may give it. Rewrites may give it more.
  size_t min_inputs = 1;
  size_t max_inputs = 1;
  size_t max_outputs = 1;
  /// Names, separated by spaces, from all opsets.
  std::string_view attributes{};
  Accepts accepts = Accepts::anything;
  /// Bit i is set if the elements of input i decide an output's shape. They are known by the time
  /// the node is lowered.
  unsigned shape_inputs = 0;
  /// It reads its inputs' shapes and not their elements, so `shape` alone gives its result.
  bool reads_only_shapes = false;
  /// Made by rewrites, and never found in a file.
  bool internal = false;

  /// Brings a node of an older opset up to date, or expands it into other operators.
  void (*import)(Import&) = nullptr;
  /// For an element-wise operator: its value. The three hooks below then follow from this one.
  Term (*formula)(Formula&) = nullptr;
  /// Checks the inputs' types and returns the outputs'. By default it is that of the first input.
  ElementType (*type)(const Inference&) = nullptr;
  /// Sets the outputs' shapes, if it can. It is called only when every input's rank is known.
  void (*shape)(Inference&) = nullptr;
  /// Emits primitives. It is not called if every output is empty.
  void (*lower)(Lowering&) = nullptr;
  /// How `lower` will use an input, if that is a constant. By default: as it is.
  WeightUse (*weight_use)(const Node&, size_t input) = nullptr;

  bool is_shape_input(size_t input) const { return input < 32 && (shape_inputs >> input & 1) != 0; }
};

/// The operator of this name, or null.
const Operator* find_operator(std::string_view name);

// The families, one file each.
std::span<const Operator> activation_operators();
std::span<const Operator> arithmetic_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> constant_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> gather_operators();
std::span<const Operator> logic_operators();
std::span<const Operator> matmul_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> pool_operators();
std::span<const Operator> reduce_operators();
std::span<const Operator> reshape_operators();
std::span<const Operator> size_operators();
std::span<const Operator> slice_operators();

}  // namespace tenon
