#pragma once

// Scratch memory that a thread keeps for itself.
//
// A place in the arena was last written by whichever core had it in an earlier step, and taking a
// line from another core costs more than most kernels spend on it. A thread's own room stays in its
// L2 cache. It is allocated on first use, and the pages that no step touches cost nothing.

#include "base/shape.h"

namespace tenon::cpu {

/// A thread has one room of each kind, since a step may run a Gemm.
enum class ScratchKind : std::uint8_t { step, gemm };

/// The size of each: 1 MB.
inline constexpr int64_t thread_scratch_floats = 256 * 1024;

/// The calling thread's. It is aligned to a cache line.
float* thread_scratch(ScratchKind kind);

}  // namespace tenon::cpu
