#pragma once

#include "base/function_ref.h"
#include "primitives/primitive.h"

namespace tenon::reference {

/// Calls visit(from, to) for each run of updates that share their indices, in order, with the run
/// of the output that it goes to. Two such runs of the output are the same or do not overlap.
/// Throws for an index that is out of range.
void for_each_update(const Scatter& scatter, const Operation& operation, Addresses addresses,
                     FunctionRef<void(Run, Run)> visit);

/// Moves one run of updates to the output.
void replace_run(const Operation& operation, Addresses addresses, Run from, Run to);

}  // namespace tenon::reference
