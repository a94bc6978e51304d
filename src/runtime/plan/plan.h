#pragma once

#include "device/device.h"
#include "ops/framework/recorder.h"

namespace tenon {

/// All that a stage does for one set of input shapes. Running it takes no decisions.
struct Plan {
  /// An offset into a weight, or from one of a run's bases. Base 0 is the arena, and the endpoints
  /// follow: the stage's inputs and then its outputs.
  struct Operand {
    void* fixed = nullptr;
    int base = -1;
    int64_t offset = 0;
  };
  struct PlannedStep {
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
  /// Steps that run in one go. No step does operations of two segments.
  struct Segment {
    size_t end_operation = 0;
    size_t first_step = 0;
    size_t end_step = 0;
    /// The same for `operands`.
    size_t first_operand = 0;
    size_t end_operand = 0;
    /// For each endpoint, whether a step touches it.
    std::vector<bool> uses_endpoint{};
    /// How many of the steps the host does in the device's place.
    int64_t host_steps = 0;
  };

  std::vector<PlannedOperation> operations;
  Schedule schedule;
  std::vector<PlannedStep> steps;
  std::vector<Segment> segments;
  std::vector<Operand> operands;
  /// With several segments there is one more than the stage has: the tape. It takes the arena's
  /// place, and carries values from one segment to the next in memory of the caller's.
  std::vector<Output> outputs;
  /// For each endpoint, if there is a tape.
  std::vector<int64_t> endpoint_bytes;
  /// Values that were computed while planning, and that steps read.
  std::vector<Memory> constants;
  int64_t arena_bytes = 0;
  /// The base of temporaries and scratch: the arena, or the tape.
  int temporary_base = 0;
};

}  // namespace tenon
