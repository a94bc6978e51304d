#include "runtime/execute/workspace.h"

#include "base/error.h"
#include "base/step_counts.h"
#include "base/threads/interruption.h"
#include "runtime/execute/profile_events.h"

namespace tenon {
namespace {

/// Long steps check for themselves, and short ones would feel a check each.
constexpr size_t steps_between_checks = 16;

/// However a run ends, the queue is left properly.
class QueueScope {
 public:
  explicit QueueScope(Queue& queue) : queue_(queue) { queue_.enter(); }
  ~QueueScope() { queue_.leave(); }
  QueueScope(const QueueScope&) = delete;
  QueueScope& operator=(const QueueScope&) = delete;

 private:
  Queue& queue_;
};

template <typename Work>
void on_behalf_of(const Node& node, Work work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", node.origin.description(), error.what());
  }
}

}  // namespace

/// A device with memory of its own works on a copy in the arena of what is on the host, or is not
/// aligned as its kernels expect.
bool Workspace::is_staged(const Plan& plan, std::span<const Endpoint> endpoints,
                          size_t index) const {
  const Endpoint& endpoint = endpoints[index];
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(endpoint.data) % buffer_alignment == 0;
  const bool is_direct = device_.shares_host_memory() || (endpoint.is_on_device && is_aligned);
  return plan.uses_endpoint[index] && endpoint.bytes > 0 &&
         (endpoint.data == nullptr || !is_direct);
}

void Workspace::execute(const std::shared_ptr<const Plan>& shared_plan,
                        std::span<const Endpoint> endpoints, Ending ending,
                        const RunOptions& options) {
  const Plan& plan = *shared_plan;
  bool must_wait =
      ending == Ending::waits || (ending == Ending::may_return && !queue_->is_callers());
  steps_on_device += std::ssize(plan.steps) - plan.host_steps;
  steps_on_host += plan.host_steps;
  resolve_addresses(plan, endpoints);
  const size_t input_count = endpoints.size() - plan.outputs.size();
  const QueueScope scope(*queue_);
  const auto transfer = [&](size_t index) {
    const Endpoint& endpoint = endpoints[index];
    if (endpoint.data == nullptr || !is_staged(plan, endpoints, index)) {
      return;
    }
    must_wait = must_wait || !endpoint.is_on_device;
    const bool is_input = index < input_count;
    const void* source = is_input ? endpoint.data : bases_[1 + index];
    void* target = is_input ? bases_[1 + index] : endpoint.data;
    if (endpoint.is_on_device) {
      queue_->copy(source, target, endpoint.bytes);
    } else if (is_input) {
      queue_->upload(source, target, endpoint.bytes);
    } else {
      queue_->download(source, target, endpoint.bytes);
    }
  };
  for (size_t index = 0; index < input_count; ++index) {
    transfer(index);
  }
  if (options.profile != nullptr) {
    run_profiled(plan, *options.profile);
  } else {
    replays_.run(shared_plan, bases_, *queue_,
                 [&](size_t first, size_t end) { run_steps(plan, first, end); });
  }
  for (size_t index = input_count; index < endpoints.size(); ++index) {
    transfer(index);
  }
  if (must_wait) {
    finish();
  } else {
    queue_->leave_running();
    running_ = ending == Ending::continues ? shared_plan : nullptr;
  }
  arena_.release();
}

void Workspace::abandon() noexcept {
  try {
    if (running_) {
      synchronize();
    }
  } catch (const std::exception&) {
    // The run is failing for another reason already.
    running_.reset();
  }
}

Tensor Workspace::fetch(const Tensor& on_device) {
  Tensor copy(on_device.type(), on_device.shape());
  const QueueScope scope(*queue_);
  if (copy.size() > 0) {
    queue_->download(on_device.data(), copy.data(), static_cast<int64_t>(copy.byte_size()));
  }
  finish();
  return copy;
}

void Workspace::synchronize() {
  const QueueScope scope(*queue_);
  finish();
}

void Workspace::finish() {
  const std::optional<StepFault> fault = queue_->finish();
  running_.reset();
  if (fault) {
    on_behalf_of(*static_cast<const Node*>(fault->origin), [&] { fail_range(fault->range); });
  }
}

void Workspace::resolve_addresses(const Plan& plan, std::span<const Endpoint> endpoints) {
  const auto staged_bytes = [&](size_t index) {
    return is_staged(plan, endpoints, index) ? round_up(endpoints[index].bytes, buffer_alignment)
                                             : 0;
  };
  int64_t bytes = plan.arena_bytes;
  for (size_t index = 0; index < endpoints.size(); ++index) {
    bytes = checked_add(bytes, staged_bytes(index));
  }
  if (running_ && !arena_.can_hold(bytes)) {
    synchronize();
  }
  arena_.acquire(bytes);

  bases_.assign(1, arena_.start());
  std::byte* staging = arena_.start() + plan.arena_bytes;
  for (size_t index = 0; index < endpoints.size(); ++index) {
    const int64_t capacity = staged_bytes(index);
    auto* own =
        static_cast<std::byte*>(plan.uses_endpoint[index] ? endpoints[index].data : nullptr);
    bases_.push_back(capacity > 0 ? staging : own);
    staging += capacity;
  }
  addresses_.clear();
  for (const Plan::Operand& operand : plan.operands) {
    addresses_.push_back(operand.base < 0 ? operand.fixed : bases_[operand.base] + operand.offset);
  }
}

void Workspace::run_profiled(const Plan& plan, Profile& profile) {
  const DeviceKind device = device_.shares_host_memory() ? DeviceKind::cpu : DeviceKind::cuda;
  // The inputs' upload is no part of the first step.
  finish();
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    Interruption::check();
    ProfileEvent event = start_event(plan, plan.steps[index], device);
    run_steps(plan, index, index + 1);
    finish();
    profile.add(std::move(event));
  }
}

void Workspace::run_steps(const Plan& plan, size_t first, size_t end) {
  for (size_t index = first; index < end; ++index) {
    // A GPU's steps are all launched long before they are done, so there is no stopping among them.
    if ((index + 1) % steps_between_checks == 0 && device_.shares_host_memory()) {
      Interruption::check();
    }
    const Plan::PlannedStep& planned = plan.steps[index];
    const Addresses addresses{addresses_.data() + planned.first_input,
                              addresses_.data() + planned.first_output};
    if (planned.starts_output && addresses.input(0) == addresses.output()) {
      continue;
    }
    const Node& node = *plan.operations[planned.operation].node;
    on_behalf_of(node, [&] {
      std::byte* scratch = bases_[plan.scratch_base] + planned.scratch_offset;
      planned.step->run({addresses, scratch, *queue_, &node});
    });
  }
}

}  // namespace tenon
