#pragma once

#include <functional>
#include <optional>

#include "base/function_ref.h"
#include "onnx/messages.h"
#include "onnx/tensor_reader.h"

namespace tenon::onnx {

/// A constant on its way into a file. Its elements are read or computed only when they are asked
/// for, and are not kept, so a model of any size passes through little memory.
struct Weight {
  /// Takes some of the elements, which may be unaligned and are valid only during the call.
  using Sink = FunctionRef<void(const Tensor& piece)>;

  ElementType type = ElementType::undefined;
  Shape shape;
  /// Gives all the elements in order, in one piece or several.
  std::function<void(Sink)> stream;
  /// Set if the elements are at hand, in memory or in a mapped file.
  std::function<Tensor()> view{};
  /// How many computations lie between it and stored weights. Reading it recurses that deep.
  int depth = 0;

  static Weight of(const Tensor& tensor);
  static Weight computed(ElementType type, Shape shape, std::function<Tensor()> compute);
  /// The reader must outlive the result.
  static Weight stored(TensorReader& reader, const InitializerMessage& initializer);

  int64_t size() const;
  /// What its elements take in a file, unless they are strings.
  int64_t byte_size() const;
  /// All the elements, aligned.
  Tensor load() const;
};

/// Weights that one computation gives together. Each is held from then until it has been read.
/// `forms` has their types and shapes.
std::vector<Weight> computed_together(std::vector<Weight> forms,
                                      const std::function<std::vector<Tensor>()>& compute);

}  // namespace tenon::onnx
