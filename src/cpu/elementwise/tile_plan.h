#pragma once

// How an element-wise program is run over tiles: what is the same for all of them, and which
// instructions one kernel can do together.

#include "cpu/simd/kernels.h"

namespace tenon::cpu {

/// One call of a kernel. Its members are instructions of the program, by index, or -1 for none.
struct Move {
  enum class Kind : std::uint8_t {
    /// The instruction `result` alone.
    plain,
    /// See Ramp.
    ramp,
    /// (source - addend) * factor, for a source of bytes.
    dequantize,
    /// round(source / factor) + addend, saturated to bytes.
    quantize,
    /// table[source], for a result that is a function of one byte.
    look_up,
  };

  Kind kind = Kind::plain;
  int result = -1;
  int source = -1;
  /// Except in a ramp, each has one value for a whole tile. The bounds always do.
  int factor = -1;
  int addend = -1;
  int gate = -1;
  int shift = -1;
  bool subtracts = false;
  int low = -1;
  int high = -1;
  /// For a plain move. A load of bools that is the result has a loop too, which makes each 0 or 1.
  int operand_count = 0;
  Loop loop = nullptr;
  /// For a look-up: which of the plan's tables.
  int table = -1;
  /// Of its result's elements.
  int64_t width = 0;
  /// For a load: a tile's elements lie side by side, or are all one.
  bool is_direct = false;
  /// Or they are several rows, which are copied together.
  bool takes_rows = false;
  /// The register that it fills.
  int slot = 0;
  /// Its readers take only its first element.
  bool makes_one = false;
};

struct TilePlan {
  TilePlan(const Kernels& kernels, const Program& program, const Operation& operation);

  /// If an input repeats a short row, this is a multiple of that row's length.
  int64_t tile_length = 0;
  /// Tiles start anew after this many elements: a row, or the whole output.
  int64_t stretch = 0;
  /// A tile starts at a multiple of this: the length of a row that an input repeats, or 1.
  int64_t period = 1;
  int64_t register_bytes = 0;
  int registers = 0;
  double cycles_per_tile = 0;
  /// For each instruction: it has one value for all elements of a tile.
  std::vector<bool> is_number;
  /// These give the same for every tile.
  std::vector<Move> once;
  /// The last of these gives the output.
  std::vector<Move> each;
  /// What each look-up stands for, as a program of one input.
  std::vector<Program> tables;
};

}  // namespace tenon::cpu
