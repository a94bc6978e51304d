#pragma once

#include <cstdint>

namespace tenon {

/// RoPE, the rotary position embedding: turns pairs of each row's first columns by angles that
/// depend on the row's position. Input and output are [batch, heads, rows, head size], with a last
/// stride of 1.
struct Rope {
  enum Input : std::uint8_t {
    data,
    /// Both row-major [positions, pairs].
    cosines,
    sines,
    /// int64 [batch, rows], with any strides. One outside the tables is an error.
    positions,
  };

  /// Pair i is columns 2i and 2i + 1 if this is set, and otherwise i and i + pairs.
  bool interleaved = false;
};

}  // namespace tenon
