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

/// A device with memory of its own works on a copy in the arena of what is on the host, or of what
/// it cannot use in place.
bool Workspace::is_staged(const Plan::Segment& segment, std::span<const Endpoint> endpoints,
                          size_t index) const {
  const Endpoint& endpoint = endpoints[index];
  const bool is_direct = device_.shares_host_memory() ||
                         (endpoint.is_on_device && device_.can_use_in_place(endpoint.data));
  return segment.uses_endpoint[index] && endpoint.bytes > 0 &&
         (endpoint.data == nullptr || !is_direct);
}

void Workspace::execute(const std::shared_ptr<const Plan>& plan, const Plan::Segment& segment,
                        std::span<const Endpoint> endpoints, Ending ending,
                        const RunOptions& options) {
  bool must_wait = device_.shares_host_memory() || ending == Ending::waits ||
                   (ending == Ending::may_return && !queue_->is_callers());
  steps_on_device +=
      static_cast<int64_t>(segment.end_step - segment.first_step) - segment.host_steps;
  steps_on_host += segment.host_steps;
  resolve_addresses(*plan, segment, endpoints);
  const size_t input_count = endpoints.size() - plan->outputs.size();
  const QueueScope scope(*queue_);
  const auto transfer = [&](size_t index) {
    const Endpoint& endpoint = endpoints[index];
    if (endpoint.data == nullptr || !is_staged(segment, endpoints, index)) {
      return;
    }
    must_wait = must_wait || !endpoint.is_on_device;
    const bool is_input = index < input_count;
    const Address own{endpoint.data};
    const Address staged = bases_[1 + index];
    if (endpoint.is_on_device) {
      queue_->copy(is_input ? own : staged, is_input ? staged : own, endpoint.bytes);
    } else if (is_input) {
      queue_->upload(endpoint.data, staged, endpoint.bytes);
    } else {
      queue_->download(staged, endpoint.data, endpoint.bytes);
    }
  };
  for (size_t index = 0; index < input_count; ++index) {
    transfer(index);
  }
  if (options.profile != nullptr) {
    run_profiled(*plan, segment, *options.profile);
  } else {
    replays_.run(plan, segment, bases_, *queue_,
                 [&](size_t first, size_t end) { run_steps(*plan, first, end); });
  }
  for (size_t index = input_count; index < endpoints.size(); ++index) {
    transfer(index);
  }
  if (must_wait) {
    finish();
  } else {
    queue_->leave_running();
    running_.push_back(plan);
    if (ending != Ending::continues) {
      running_.clear();
    }
  }
  arena_.release();
}

void Workspace::settle() {
  if (!running_.empty()) {
    synchronize();
  }
}

void Workspace::abandon() noexcept {
  try {
    settle();
  } catch (const std::exception&) {
    // The run is failing for another reason already.
    running_.clear();
  }
}

Tensor Workspace::fetch(const Tensor& on_device) {
  Tensor copy(on_device.type(), on_device.shape());
  const QueueScope scope(*queue_);
  if (copy.size() > 0) {
    queue_->download({const_cast<void*>(on_device.data())}, copy.data(),
                     static_cast<int64_t>(copy.byte_size()));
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
  running_.clear();
  if (fault) {
    on_behalf_of(*static_cast<const Node*>(fault->origin), [&] { fail_range(fault->range); });
  }
}

void Workspace::resolve_addresses(const Plan& plan, const Plan::Segment& segment,
                                  std::span<const Endpoint> endpoints) {
  const auto staged_bytes = [&](size_t index) {
    return is_staged(segment, endpoints, index) ? round_up(endpoints[index].bytes, buffer_alignment)
                                                : 0;
  };
  int64_t bytes = plan.arena_bytes;
  for (size_t index = 0; index < endpoints.size(); ++index) {
    bytes = checked_add(bytes, staged_bytes(index));
  }
  if (!arena_.can_hold(bytes)) {
    settle();
  }
  arena_.acquire(bytes);

  bases_.assign(1, arena_.start());
  Address staging = arena_.start() + plan.arena_bytes;
  for (size_t index = 0; index < endpoints.size(); ++index) {
    const int64_t staged = staged_bytes(index);
    const Address own{segment.uses_endpoint[index] ? endpoints[index].data : nullptr};
    bases_.push_back(staged > 0 ? staging : own);
    staging.offset += staged;
  }
  addresses_.resize(plan.operands.size());
  for (size_t index = segment.first_operand; index < segment.end_operand; ++index) {
    const auto& [fixed, base, offset] = plan.operands[index];
    addresses_[index] = (base < 0 ? Address{fixed} : bases_[base]) + offset;
  }
}

void Workspace::run_profiled(const Plan& plan, const Plan::Segment& segment, Profile& profile) {
  // The inputs' upload is no part of the first step.
  finish();
  for (size_t index = segment.first_step; index < segment.end_step; ++index) {
    Interruption::check();
    ProfileEvent event = start_event(plan, plan.steps[index], device_.kind());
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
    if (planned.starts_output && *addresses.inputs == *addresses.outputs) {
      continue;
    }
    const Node& node = *plan.operations[planned.operation].node;
    on_behalf_of(node, [&] {
      const Address scratch = bases_[plan.temporary_base] + planned.scratch_offset;
      planned.step->run({addresses, scratch, *queue_, &node});
    });
  }
}

}  // namespace tenon
