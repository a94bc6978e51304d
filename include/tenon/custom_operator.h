#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

using AttributeValue =
    std::variant<std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>,
                 std::vector<float>, std::vector<std::string>, std::vector<Tensor>>;

/// A node's attributes, as its file has them.
using NodeAttributes = std::map<std::string, AttributeValue>;

/// What is known at load about a node of a custom operator.
struct CustomNode {
  struct Input {
    std::string name;
    /// `undefined` for one that the node leaves out.
    ElementType type = ElementType::undefined;
    /// A free axis is -1. Absent if even the number of axes is free.
    std::optional<Shape> shape{};
    /// Its elements, if it is an initialiser. They must be cloned to be kept.
    std::optional<Tensor> constant{};
  };

  std::string name;
  /// The version of its domain that the model imports, or else 1.
  std::int64_t opset = 1;
  std::vector<Input> inputs{};
  std::vector<std::string> output_names{};
  NodeAttributes attributes{};
};

/// An operator of the caller's own, which runs on the host. It takes the place of any other of its
/// name.
struct CustomOperator {
  /// "" is the default domain.
  std::string domain;
  std::string name;
  /// Returns one tensor for each of the node's outputs, and must not change the inputs. An input
  /// that the node leaves out has the type `undefined`. Runs in several threads call it at once.
  std::function<std::vector<Tensor>(std::span<const Tensor> inputs,
                                    const NodeAttributes& attributes)>
      compute;
  /// The outputs' element types. One that is `undefined`, or not listed, is the first input's.
  std::vector<ElementType> output_types{};
  /// For an operator that keeps state for each node, or whose types vary. It is called at load,
  /// perhaps more than once for a node. Its result's `compute` and `output_types` serve that node.
  std::function<CustomOperator(const CustomNode&)> specialize{};
};

}  // namespace tenon
