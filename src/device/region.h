#pragma once

// What the planner hands a back end, and what it gets back.

#include <map>
#include <span>

#include "device/queue.h"

namespace tenon {

struct Node;

/// Nodes that lower alike share their Operation.
struct PlannedOperation {
  std::shared_ptr<const Operation> operation;
  /// The inputs' places, then the outputs'.
  std::vector<Place> places;
  /// For messages.
  const Node* node = nullptr;
};

/// A graph of primitives, in an order in which they can run. Its edges are the buffers.
struct Region {
  struct Buffer {
    int64_t bytes = 0;
    /// How many operands lie in it, here and in the plan's other regions.
    int uses = 0;
    /// It is no input, output or weight, so a step that does all its uses need not fill it.
    bool is_temporary = false;
    /// Each element is written once, so no write changes what another has left.
    bool is_written_once = false;
  };

  std::span<const PlannedOperation> operations;
  std::span<const Buffer> buffers;
};

/// What a step is given when it runs.
struct Launch {
  Addresses addresses;
  Address scratch;
  Queue& queue;
  /// Stands for the step's node in a StepFault.
  const void* origin;
};

/// An operation, made ready for a device. Several runs may use it at once.
struct Step {
  std::function<void(const Launch&)> run;
  /// Memory that it needs only while it runs.
  int64_t scratch_bytes = 0;
  /// The host does its work and waits for the device, so it cannot be recorded.
  bool waits = false;
  /// How many operations of its region it does. Their addresses follow each other in its Launch.
  size_t operation_count = 1;
  /// A bit for each of those operations whose output it keeps in memory of its own. That buffer
  /// then takes no place in the arena.
  std::uint32_t kept_outputs = 0;
};

/// The steps of a plan. Each does the operations that follow those of the one before.
class Schedule {
 public:
  /// Equal keys stand for equal steps, so a model's layers are prepared once.
  using Key = std::vector<std::uintptr_t>;

  /// Adds the step that `make` gives, or gave for this key before. False if that is none.
  bool add(Key key, FunctionRef<std::optional<Step>()> make);

  std::span<const Step* const> steps() const { return steps_; }
  /// How many operations have a step.
  size_t operation_count() const { return operation_count_; }

 private:
  std::map<Key, std::optional<Step>> known_;
  std::vector<const Step*> steps_;
  size_t operation_count_ = 0;
};

}  // namespace tenon
