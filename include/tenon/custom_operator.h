#pragma once

#include <cstdint>
#include <functional>
#include <map>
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
};

}  // namespace tenon
