#pragma once

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// Of the threads that meet a number out of range, one reports it. The flag is in device memory,
/// where atomics work on every system, and the report goes to the host.
__device__ inline void report(const FaultChannel& channel, FaultKind kind, Index number,
                              Index limit) {
  if (atomicExch(channel.claimed, 1U) == 0) {
    *channel.fault = {channel.origin, number, limit, kind, 1};
  }
}

}  // namespace tenon::cuda
