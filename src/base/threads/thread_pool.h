#pragma once

#include "base/function_ref.h"
#include "base/types.h"

namespace tenon {

inline constexpr int max_threads = 256;

/// `slot` is below the `threads` of the call and is held by one thread at a time, so it can index
/// scratch memory.
using Task = FunctionRef<void(int64_t task, int slot)>;

/// Runs tasks 0 to count - 1 on the caller and up to `threads` - 1 workers of the process's one
/// pool. While the pool serves another caller, this one runs its tasks alone. The workers flush
/// denormals and count memory as the caller does. If a task throws or the run is interrupted, the
/// tasks that have not begun are dropped, the others end at their next Interruption::check(), and
/// the first exception is rethrown here.
void parallel_for(int threads, int64_t count, Task task);

}  // namespace tenon
