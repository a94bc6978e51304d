#pragma once

#include "runtime/execute/replays.h"
#include "runtime/memory/arena.h"
#include "tenon/session.h"

namespace tenon {

/// The memory of one of a stage's inputs or outputs. That of an output is null if it is not wanted.
struct Endpoint {
  void* data = nullptr;
  int64_t bytes = 0;
  bool is_on_device = false;
};

/// What one run in flight needs for itself. It is reused by later runs.
class Workspace {
 public:
  explicit Workspace(Device& device)
      : device_(device), queue_(device.make_queue()), arena_(device) {}

  /// When execute() may return before the device is done, if the host takes no part.
  enum class Ending : std::uint8_t {
    waits,
    /// On a stream of the caller's.
    may_return,
    /// Always. What it uses must be kept until settle() or abandon().
    continues,
  };

  /// Runs one of a plan's segments. `endpoints` has the stage's inputs, then the plan's outputs.
  void execute(const std::shared_ptr<const Plan>& plan, const Plan::Segment& segment,
               std::span<const Endpoint> endpoints, Ending ending, const RunOptions& options);
  /// Waits for the segments that continue, if any do, and throws what their steps have found.
  void settle();
  /// The same, but it drops their errors.
  void abandon() noexcept;

  /// A copy on the host of a tensor that points to the device's memory.
  Tensor fetch(const Tensor& on_device);

  /// Waits for the device, and throws what its steps have found.
  void synchronize();
  /// Whether synchronize() is known to have something to throw. It does not wait.
  bool has_fault() const { return queue_->has_fault(); }

  /// See Arena::free_if_oversized(). Nothing may be running.
  void trim() { arena_.free_if_oversized(); }

 private:
  bool is_staged(const Plan::Segment& segment, std::span<const Endpoint> endpoints,
                 size_t index) const;
  void resolve_addresses(const Plan& plan, const Plan::Segment& segment,
                         std::span<const Endpoint> endpoints);
  void run_steps(const Plan& plan, size_t first, size_t end);
  void run_profiled(const Plan& plan, const Plan::Segment& segment, Profile& profile);
  void finish();

  Device& device_;
  std::unique_ptr<Queue> queue_;
  Arena arena_;
  std::vector<Address> bases_;
  std::vector<Address> addresses_;
  Replays replays_;
  /// The plans whose segments continue.
  std::vector<std::shared_ptr<const Plan>> running_;
};

}  // namespace tenon
