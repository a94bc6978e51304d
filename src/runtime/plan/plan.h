#pragma once

#include <deque>
#include <span>

#include "device/device.h"
#include "ops/framework/recorder.h"

namespace tenon {

/// Nodes that lower alike share their Operation.
struct PlannedOperation {
  std::shared_ptr<const Operation> operation;
  /// The inputs' places, then the outputs'.
  std::vector<Place> places;
  const Node* node = nullptr;
};

/// All that a stage does for one set of input shapes. Running it takes no decisions.
struct Plan {
  /// An address: a fixed one, or an offset from one of a run's bases. Base 0 is the arena, and the
  /// stage's inputs and then its outputs follow.
  struct Operand {
    void* fixed = nullptr;
    int base = -1;
    int64_t offset = 0;
  };
  struct PlannedStep {
    /// One of `distinct_steps`.
    const Step* step;
    /// The first of the operations that it does.
    size_t operation;
    /// Where its inputs and its outputs start in `operands`.
    size_t first_input;
    size_t first_output;
    size_t operand_count;
    int64_t scratch_offset = 0;
    /// It is the copy that Output::starts_as speaks of.
    bool starts_output = false;
  };
  struct Output {
    ElementType type;
    Shape shape;
    /// Set if planning already found its elements.
    std::optional<Tensor> constant;
    /// Set if it begins as a whole copy of this input, which nothing else reads. The two may then
    /// be one buffer, and the copy is skipped.
    std::optional<size_t> starts_as{};
  };

  std::vector<PlannedOperation> operations;
  std::deque<Step> distinct_steps;
  std::vector<PlannedStep> steps;
  std::vector<Operand> operands;
  std::vector<Output> outputs;
  /// For each input and then each output, whether a step touches it.
  std::vector<bool> uses_endpoint;
  /// Values that were computed while planning, and that steps read.
  std::vector<Memory> constants;
  int64_t arena_bytes = 0;
  /// The base that the steps' scratch offsets count from.
  int scratch_base = 0;
  /// See Stage::pause. No step does operations from both sides.
  size_t operations_before_pause = 0;
  /// How many of the steps the host does in the device's place.
  int64_t host_steps = 0;

  void add_step(const PlannedStep& planned) {
    steps.push_back(planned);
    host_steps += planned.step->waits ? 1 : 0;
  }
};

}  // namespace tenon
