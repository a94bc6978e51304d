#pragma once

// How an element-wise program is run over tiles: what is the same for all of them, and which
// instructions one kernel can do together.

#include "primitives/primitive.h"

namespace tenon::cpu {

/// One call of a kernel. Its members are instructions of the program, by index, or -1 for none.
struct Move {
  enum class Kind : std::uint8_t {
    /// The instruction `result` alone.
    plain,
    /// clamp(source * factor + addend, low, high), with two roundings.
    ramp,
    /// (source - addend) * factor, for an input of bytes.
    dequantize,
    /// round(source / factor) + addend, saturated to the output's bytes.
    quantize,
  };

  Kind kind = Kind::plain;
  int result = -1;
  int source = -1;
  /// Each has one value for all elements.
  int factor = -1;
  int addend = -1;
  int low = -1;
  int high = -1;
};

struct TilePlan {
  static constexpr int64_t longest_tile = 512;

  TilePlan(const Program& program, const Operation& operation);

  /// If an input repeats a short row, this is a multiple of that row's length.
  int64_t tile_length = longest_tile;
  /// These give the same for every tile.
  std::vector<Move> once;
  /// The last of these gives the output.
  std::vector<Move> each;
};

}  // namespace tenon::cpu
