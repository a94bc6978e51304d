// Products of words on AMX. A tile register holds 16 rows of 16 words. Four of them keep 32 by 32
// sums, two take the rows and two the panel. The instructions are assembly, so that no compiler
// flag is needed.

#include <array>

#include "cpu/word_kernels.h"

#ifdef __x86_64__

namespace tenon::cpu {
namespace {

using std::int32_t;

constexpr int64_t side = 16;

/// As LDTILECFG reads it.
struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved{};
  std::array<std::uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
};

template <int Tile>
void load_tile(const int32_t* words, int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(words), "r"(stride), "i"(Tile) : "memory");
}

template <int Tile>
void store_tile(int32_t* words, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(words), "r"(stride), "i"(Tile) : "memory");
}

template <bool IsBfloat16, int Sums, int Rows, int Columns>
void add_product() {
  if constexpr (IsBfloat16) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Columns));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Columns));
  }
}

/// 16 or 32 rows by 16 or 32 columns.
template <bool IsBfloat16>
void multiply_square(const WordProduct& product, int64_t row, int64_t column) {
  const bool is_tall = row + side < product.row_count;
  const bool is_wide = column + side < product.columns;
  const int64_t stride = product.rows.stride;
  asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  for (int64_t word = 0; word < product.words; word += side) {
    const int32_t* rows = product.rows.data + row * stride + word;
    const int32_t* panel = product.panel + word * product.columns + column;
    load_tile<4>(rows, stride);
    load_tile<6>(panel, product.columns);
    add_product<IsBfloat16, 0, 4, 6>();
    if (is_wide) {
      load_tile<7>(panel + side, product.columns);
      add_product<IsBfloat16, 1, 4, 7>();
    }
    if (is_tall) {
      load_tile<5>(rows + side * stride, stride);
      add_product<IsBfloat16, 2, 5, 6>();
    }
    if (is_tall && is_wide) {
      add_product<IsBfloat16, 3, 5, 7>();
    }
  }
  const auto [all_sums, sum_stride] = product.sums;
  int32_t* sums = all_sums + row * sum_stride + column;
  store_tile<0>(sums, sum_stride);
  if (is_wide) {
    store_tile<1>(sums + side, sum_stride);
  }
  if (is_tall) {
    store_tile<2>(sums + side * sum_stride, sum_stride);
  }
  if (is_tall && is_wide) {
    store_tile<3>(sums + side * sum_stride + side, sum_stride);
  }
}

template <bool IsBfloat16>
void multiply(const WordProduct& product) {
  static constexpr TileShapes shapes;
  asm volatile("ldtilecfg %0" : : "m"(shapes));
  for (int64_t column = 0; column < product.columns; column += 2 * side) {
    for (int64_t row = 0; row < product.row_count; row += 2 * side) {
      multiply_square<IsBfloat16>(product, row, column);
    }
  }
  // Tiles in use would be saved at every switch of threads.
  asm volatile("tilerelease");
}

}  // namespace

WordFormat amx_bytes() {
  return {4, side, 2 * side, 400, multiply<false>};
}

WordFormat amx_bfloat16() {
  return {2, side, 2 * side, 200, multiply<true>};
}

}  // namespace tenon::cpu

#endif
