#pragma once

// The codebooks that ONNX fixes for DequantizePacked's IQ layouts. The values are the ggml
// authors'.

#include <array>
#include <cstdint>
#include <span>

namespace tenon {

/// A row has `width` entries, each of which picks one of the levels. They are the digits of a
/// 16-bit number, lowest first.
struct Codebook {
  int width;
  std::array<int, 8> levels;
  std::span<const std::uint16_t> rows;

  /// The column counts modulo the width.
  int at(int row, int column) const {
    const int bits = 16 / width;
    return levels[rows[row] >> column % width * bits & ((1 << bits) - 1)];
  }
};

extern const Codebook iq1_codebook;
extern const Codebook iq2_xxs_codebook;
extern const Codebook iq2_xs_codebook;
extern const Codebook iq2_s_codebook;
extern const Codebook iq3_xxs_codebook;
extern const Codebook iq3_s_codebook;

}  // namespace tenon
