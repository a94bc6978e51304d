#pragma once

#include <array>
#include <mutex>

#include "runtime/execute/workspace.h"
#include "runtime/memory/weights.h"

namespace tenon {

/// A graph that runs in two halves, on memory of the caller's. The first half gives the early
/// outputs, and the second the rest.
///
/// Both are planned as one, so what passes from the first to the second keeps its layout and is not
/// copied, and the second reuses the memory that it no longer needs. All that lies in a tape, which
/// is the plan's arena. The caller keeps one for each run that it has begun.
class PausedEngine {
 public:
  /// The plans for one set of input shapes.
  struct Schedule {
    std::array<std::shared_ptr<const Plan>, 2> halves;
    /// It owns the halves' steps.
    std::shared_ptr<const Plan> whole;
    /// For each input, then each output, then the tape.
    std::vector<int64_t> bytes;
  };

  /// Throws if a node runs on the host, or if a shape depends on data.
  PausedEngine(Graph graph, size_t early_outputs, std::unique_ptr<Device> device,
               std::vector<std::string> input_names);

  Schedule plan(std::span<const Shape> input_shapes) const;

  /// `addresses` are in the order of Schedule::bytes, and in the device's memory. Those that the
  /// half does not use may be null. On a stream of the caller's it does not wait, and a later call
  /// throws what its steps have found.
  void run(const Schedule& schedule, size_t half, std::span<void* const> addresses) const;

  /// Waits for the device, and throws what its steps have found.
  void synchronize() const;

 private:
  Graph graph_;
  std::unique_ptr<Device> device_;
  std::vector<std::string> input_names_;
  std::vector<Stage> stages_;
  Weights weights_;
  mutable std::mutex mutex_;
  mutable Workspace workspace_;
};

}  // namespace tenon
