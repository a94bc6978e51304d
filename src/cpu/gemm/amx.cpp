// Products of words on AMX. 32 columns of a panel stay in the L1 cache while the rows stream past.

#include "cpu/gemm/amx_tiles.h"
#include "cpu/simd/word_kernels.h"

#ifdef __x86_64__

namespace tenon::cpu {
namespace {

using amx::side;
using std::int32_t;

constexpr int64_t block_words = 200 * 1024;

template <typename Square>
void multiply_square(const WordProduct& product, int64_t row, int64_t column,
                     amx::Lookahead& shared_lookahead) {
  // Copies need not be read again after each instruction.
  amx::Lookahead lookahead = shared_lookahead;
  const int64_t stride = product.rows.stride;
  const int64_t width = product.columns;
  const int32_t* rows = product.rows.data + row * stride;
  const int32_t* panel = product.panel + column;
  Square::clear_sums();
  for (const int32_t* end = rows + product.words; rows < end; rows += side, panel += side * width) {
    Square::load_rows(rows, rows + side * stride, stride);
    Square::load_columns(panel, panel + side, width);
    Square::add_by_rows();
    lookahead.advance();
  }
  Square::store_sums(product.sums.data + row * product.sums.stride + column, product.sums.stride);
  shared_lookahead = lookahead;
}

template <bool IsBfloat16>
void multiply(const WordProduct& product) {
  const amx::TilesInUse tiles;
  // The next panel follows this one in memory.
  const int64_t panel_words = product.words * product.columns;
  const int64_t squares =
      ceil_div(product.row_count, 2 * side) * ceil_div(product.columns, 2 * side);
  amx::Lookahead lookahead(product.panel + panel_words, panel_words,
                           squares * product.words / side);
  for (int64_t column = 0; column < product.columns; column += 2 * side) {
    for (int64_t row = 0; row < product.row_count; row += 2 * side) {
      amx::with_square<IsBfloat16>(product.row_count - row, product.columns - column,
                                   [&]<typename Square>(Square) {
                                     multiply_square<Square>(product, row, column, lookahead);
                                   });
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
