#pragma once

#include "base/function_ref.h"
#include "base/types.h"

namespace tenon {

inline constexpr int max_threads = 256;

/// `slot` is below the `threads` of the call and is held by one thread at a time, so it can index
/// scratch memory.
using Task = FunctionRef<void(int64_t task, int slot)>;

/// Runs tasks 0 to count - 1 on the caller and up to `threads` - 1 workers of the process's one
/// pool. Callers at the same time get equal shares of the workers. The workers flush
/// denormals and count memory as the caller does. If a task throws or the run is interrupted, the
/// tasks that have not begun are dropped, the others end at their next Interruption::check(), and
/// the first exception is rethrown here.
void parallel_for(int threads, int64_t count, Task task);

/// While it lives, the thread keeps its share of the workers from one parallel_for() to the next,
/// so that a run's steps meet their data in the same cores' caches.
class TeamScope {
 public:
  TeamScope();
  ~TeamScope();
  TeamScope(const TeamScope&) = delete;
  TeamScope& operator=(const TeamScope&) = delete;
};

}  // namespace tenon
