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
    /// Always. Another plan, or abandon(), must follow before its memory is freed.
    continues,
  };

  /// Runs a plan. `endpoints` has the stage's inputs, then its outputs.
  void execute(const std::shared_ptr<const Plan>& shared_plan, std::span<const Endpoint> endpoints,
               Ending ending, const RunOptions& options);
  /// Waits for a plan that continues, and drops its errors.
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
  bool is_staged(const Plan& plan, std::span<const Endpoint> endpoints, size_t index) const;
  void resolve_addresses(const Plan& plan, std::span<const Endpoint> endpoints);
  void run_steps(const Plan& plan, size_t first, size_t end);
  void run_profiled(const Plan& plan, Profile& profile);
  void finish();

  Device& device_;
  std::unique_ptr<Queue> queue_;
  Arena arena_;
  std::vector<std::byte*> bases_;
  std::vector<void*> addresses_;
  Replays replays_;
  /// The plan that continues, if one does.
  std::shared_ptr<const Plan> running_;
};

}  // namespace tenon
