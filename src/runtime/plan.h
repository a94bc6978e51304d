#pragma once

#include <span>

#include "device/device.h"
#include "ops/core/recorder.h"

namespace tenon {

/// All that a stage does for one set of input shapes. Running it takes no decisions.
struct Plan {
  /// An address: a fixed one, or an offset from one of a run's bases. Base 0 is the arena. On a
  /// device that shares the host's memory, the stage's inputs and then its outputs follow.
  struct Operand {
    void* fixed = nullptr;
    int base = -1;
    int64_t offset = 0;
  };
  struct PlannedStep {
    Step step;
    /// Where its inputs and its outputs start in `operands`.
    size_t first_input;
    size_t first_output;
    int64_t scratch_offset;
  };
  struct Output {
    ElementType type;
    Shape shape;
    /// Set if planning already found its elements.
    std::optional<Tensor> constant;
  };
  /// Between a stage's input or output and the arena of a device with memory of its own.
  struct Transfer {
    size_t index;
    int64_t offset;
  };

  /// One for each step.
  std::vector<RecordedOperation> operations;
  std::vector<PlannedStep> steps;
  std::vector<Operand> operands;
  std::vector<Output> outputs;
  std::vector<Transfer> uploads;
  std::vector<Transfer> downloads;
  /// Values that were computed while planning, and that steps read.
  std::vector<Memory> constants;
  int64_t arena_bytes = 0;
};

/// What one run in flight needs for itself. It is reused by later runs.
class Workspace {
 public:
  explicit Workspace(Device& device) : device_(device), queue_(device.make_queue()) {}

  /// Runs a plan on the tensors that it was made for, and returns the stage's outputs.
  std::vector<Tensor> execute(const Plan& plan, std::span<const Tensor* const> inputs);

 private:
  void resolve_addresses(const Plan& plan, std::span<const Tensor* const> inputs,
                         std::vector<Tensor>& outputs);
  void run_steps(const Plan& plan);
  std::byte* arena() const { return static_cast<std::byte*>(arena_.get()); }

  Device& device_;
  std::unique_ptr<Queue> queue_;
  Memory arena_;
  int64_t arena_bytes_ = -1;
  std::vector<std::byte*> bases_;
  std::vector<void*> addresses_;
};

}  // namespace tenon
