#pragma once

// Operators that run on the host with their inputs in hand. That suits those whose outputs' sizes
// depend on data, and those that work on text, sequences or maps. Each is a stage of its own.

#include <functional>
#include <span>

#include "ops/framework/inference.h"
#include "tenon/datum.h"

namespace tenon {

struct HostKernels;

/// What an operator's `compute` hook works on. The hook puts each output in `results`. It may hand
/// an input on, since nothing changes a value once it is made.
struct Computation {
  const Node& node;
  /// Null for an input that is left out.
  std::span<const Datum* const> inputs;
  /// How many threads it may use.
  int threads = 1;
  /// What the `shape` hook, if there is one, gave for these very inputs. So its checks have passed.
  std::vector<Fact> output_facts{};
  std::vector<Datum> results{};
  /// Runs one of the node's subgraphs on all its inputs. Hooks use run_subgraph().
  std::function<std::vector<Datum>(size_t, std::span<const Datum* const>)> subgraph_runner{};
  /// For the CPU at hand. Every run has them.
  const HostKernels* kernels = nullptr;

  const Attributes& attributes() const { return node.attributes; }
  bool has(size_t index) const { return index < inputs.size() && inputs[index] != nullptr; }
  /// Both throw if the input is left out.
  const Datum& input(size_t index) const;
  const Tensor& tensor(size_t index) const { return input(index).tensor(); }

  ElementType output_type(size_t index = 0) const { return node.outputs[index]->fact.type; }
  /// Only for an output whose whole shape the `shape` hook gives.
  Shape output_shape(size_t index = 0) const { return output_facts[index].fixed_shape().value(); }
};

/// Runs the `compute` hook, and returns one result for each of the node's outputs.
std::vector<Datum> compute(Computation computation);

}  // namespace tenon
