#pragma once

#include "primitives/epilogue.h"

namespace tenon {

/// Row-major [rows, K] x weights of a few bits, to row-major [rows, columns]. All floats have
/// one type: float32, or a half type on a back end that does not widen those.
///
/// The second input is int32 [columns, words]. A column's quantised values follow each other from
/// the lowest bit of its first word on, in whole blocks. A weight is (q - zero) * scale, with the
/// zero and the scale of its block.
struct BlockMatMul {
  /// After those of Epilogue: [columns, blocks]. Without zeros, the middle value is zero.
  static constexpr size_t scales = 4;
  static constexpr size_t zeros = 5;

  int64_t k_size = 0;
  /// 4 or 8.
  int64_t bits = 4;
  /// A power of two, from 16 on.
  int64_t block_size = 32;
  /// Allows rounding the left operand to 8 bits, with a scale for each block or part of one.
  bool may_quantize = false;
  Epilogue epilogue{};

  int64_t quants_per_word() const { return 32 / bits; }
  /// The value at `place` among all, given the word that holds it.
  double quant_in(int64_t word, int64_t place) const {
    return static_cast<double>(word >> (place % quants_per_word() * bits) & ((1 << bits) - 1));
  }
  float middle_quant() const { return bits == 4 ? 8 : 128; }
};

}  // namespace tenon
