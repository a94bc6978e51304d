#pragma once

// What a run's options ask of it: to stop, and to time its steps.

#include "ops/core/computation.h"
#include "runtime/plan.h"
#include "tenon/profile.h"
#include "tenon/session.h"

namespace tenon {

[[noreturn]] void fail_stopped();

inline void stop_if_asked(const RunOptions& options) {
  if (options.stop != nullptr && options.stop->load(std::memory_order_relaxed)) {
    fail_stopped();
  }
}

/// The event of one of a plan's steps, which starts now.
ProfileEvent start_event(const Plan& plan, const Plan::PlannedStep& step, DeviceKind device);

/// The same for a node that runs on the host. Its outputs are added when it has run.
ProfileEvent start_event(const Computation& computation);
void add_outputs(ProfileEvent& event, std::span<const Datum> outputs);

}  // namespace tenon
