// GEMMs of words on AMX. 32 columns of a panel stay in the L1 cache while the rows stream past.

#include "cpu/gemm/amx_tiles.h"
#include "cpu/simd/word_kernels.h"

#ifdef __x86_64__

namespace tenon::cpu {
namespace {

using amx::side;
using std::int32_t;

constexpr int64_t block_words = 200 * 1024;

template <typename Square>
void multiply_square(const WordGemmTile& gemm, int64_t row, int64_t column,
                     amx::Lookahead& shared_lookahead) {
  // Copies need not be read again after each instruction.
  amx::Lookahead lookahead = shared_lookahead;
  const int64_t stride = gemm.rows.stride;
  const int64_t width = gemm.columns;
  const int32_t* rows = gemm.rows.data + row * stride;
  const int32_t* panel = gemm.panel + column;
  Square::clear_sums();
  for (const int32_t* end = rows + gemm.words; rows < end; rows += side, panel += side * width) {
    Square::load_rows(rows, rows + side * stride, stride);
    Square::load_columns(panel, panel + side, width);
    Square::add_by_rows();
    lookahead.advance();
  }
  Square::store_sums(gemm.sums.data + row * gemm.sums.stride + column, gemm.sums.stride);
  shared_lookahead = lookahead;
}

template <bool IsBfloat16>
void multiply(const WordGemmTile& gemm) {
  const amx::TilesInUse tiles;
  // The next panel follows this one in memory.
  const int64_t panel_words = gemm.words * gemm.columns;
  const int64_t squares = ceil_div(gemm.row_count, 2 * side) * ceil_div(gemm.columns, 2 * side);
  amx::Lookahead lookahead(gemm.panel + panel_words, panel_words, squares * gemm.words / side);
  for (int64_t column = 0; column < gemm.columns; column += 2 * side) {
    for (int64_t row = 0; row < gemm.row_count; row += 2 * side) {
      amx::with_square<IsBfloat16>(
          gemm.row_count - row, gemm.columns - column,
          [&]<typename Square>(Square) { multiply_square<Square>(gemm, row, column, lookahead); });
    }
  }
}

}  // namespace

WordFormat amx_bytes() {
  return {4, side, 2 * side, 400, multiply<false>, block_words};
}

WordFormat amx_bfloat16() {
  return {2, side, 2 * side, 200, multiply<true>, block_words};
}

}  // namespace tenon::cpu

#endif
