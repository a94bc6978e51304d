#pragma once

// The events of a run that is profiled.

#include "ops/framework/computation.h"
#include "runtime/plan/plan.h"
#include "tenon/profile.h"
#include "tenon/session.h"

namespace tenon {

/// The event of one of a plan's steps, which starts now.
ProfileEvent start_event(const Plan& plan, const Plan::PlannedStep& step, DeviceKind device);

/// The same for a node that runs on the host. Its outputs are added when it has run.
ProfileEvent start_event(const Computation& computation);
void add_outputs(ProfileEvent& event, std::span<const Datum> outputs);

}  // namespace tenon
