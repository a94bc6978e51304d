#pragma once

#include <vector>

#include "base/types.h"

namespace tenon {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int64_t first_step = 0;
  int64_t last_step = 0;
};

struct MemoryPlan {
  /// One for each lifetime.
  std::vector<int64_t> offsets;
  int64_t total_bytes = 0;
};

/// Places the blocks in one arena so that no two that are in use at once overlap.
MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes);

}  // namespace tenon
