#pragma once

// GPU memory outside any session. Each of these throws if the GPU cannot be used.

#include "base/memory/memory.h"

namespace tenon::cuda {

Memory allocate(int ordinal, int64_t bytes);

/// Throws unless all the bytes lie in memory that the GPU can reach.
void require_memory(int ordinal, const void* address, int64_t bytes);

/// Between the host and any GPUs, after the work on the default stream. It waits for the copy.
void copy(int ordinal, const void* source, void* target, int64_t bytes);

void synchronize(int ordinal);

}  // namespace tenon::cuda
