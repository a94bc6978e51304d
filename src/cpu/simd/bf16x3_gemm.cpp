// GEMMs of floats on AMX, at float32's precision.
//
// The 24 bits of a float are exactly the sum of three bfloat16: high + middle + low. Of the nine
// products of two floats' parts, the three of a low part with a middle or a low one are lost in the
// rounding of the sum, and are left out. Tiles multiply 16 times as fast as vectors, so the other
// six still cost less than one FMA.
//
// The weights stay floats in memory. A piece of 32 columns is split into the L1 cache, and the
// rows, which were split before, stream past it. Word j of a tile pairs the places j and j + 16.

#include "cpu/gemm/amx_tiles.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/bf16x3_gemm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3

using amx::side;
using std::int32_t;

constexpr int64_t step = SplitKernels::split_step;
/// A step has 32 rows or columns by 32 along K: [part, half of the 32, tile].
constexpr int64_t tile_words = side * side;
constexpr int64_t part_words = 2 * tile_words;
constexpr int64_t step_words = 3 * part_words;
constexpr int64_t high = 0;
constexpr int64_t middle = part_words;
constexpr int64_t low = 2 * part_words;
/// The K of a piece of the weights: 24 KB.
constexpr int64_t piece_k = 128;

HWY_INLINE Vector without_top_part(Vector x) {
  return x - hn::And(x, hn::BitCast(Tag(), splat_word(~0xffff)));
}

/// The tiles take denormal parts and products for zero. A number so small that this could matter
/// becomes NaN, which sends its sums to multiply_plainly().
HWY_INLINE Vector poison_if_tiny(Vector x) {
  const auto is_tiny = hn::And(hn::Lt(hn::Abs(x), splat(0x1p-50F)), hn::Ne(x, splat(0)));
  return hn::IfThenElse(is_tiny, splat(std::numeric_limits<float>::quiet_NaN()), x);
}

/// Writes one row of a tile for each part.
HWY_INLINE void split_pair(Vector first, Vector second, int32_t* parts) {
  first = poison_if_tiny(first);
  second = poison_if_tiny(second);
  // Moves the upper halves of the first's words to the lower halves of the second's.
  const __m512i upper_halves = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
#pragma GCC unroll 3
  for (const int64_t part : {high, middle, low}) {
    _mm512_storeu_si512(parts + part, _mm512_mask_shuffle_epi8(
                                          _mm512_castps_si512(second.raw), 0x3333'3333'3333'3333,
                                          _mm512_castps_si512(first.raw), upper_halves));
    first = without_top_part(first);
    second = without_top_part(second);
  }
}

int64_t k_of(std::span<const Segment> segments) {
  int64_t k_size = 0;
  for (const Segment segment : segments) {
    k_size += segment.length;
  }
  return k_size;
}

HWY_INLINE void split_row(const float* row, int64_t k_size, int32_t* parts) {
  int64_t k = 0;
  for (; k + step <= k_size; k += step, parts += step_words) {
    split_pair(load(row + k), load(row + k + side), parts);
  }
  if (k < k_size) {
    split_pair(load(row + k, k_size - k),
               load(row + k + side, std::max<int64_t>(k_size - k - side, 0)), parts);
  }
}

HWY_FLATTEN void split_rows(std::span<const float* const> rows, std::span<const Segment> segments,
                            int32_t* parts) {
  const int64_t k_size = k_of(segments);
  const int64_t band_words = ceil_div(k_size, step) * step_words;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    int32_t* target = parts + row / step * band_words + row % step * side;
    if (segments.size() == 1) {
      split_row(rows[row] + segments[0].offset, k_size, target);
      continue;
    }
    HWY_ALIGN float joined[max_kc];
    float* next = joined;
    for (const Segment segment : segments) {
      for_each_vector(segment.length, [&](int64_t start, int64_t count) HWY_ATTR {
        store(load(rows[row] + segment.offset + start, count), next + start, count);
      });
      next += segment.length;
    }
    split_row(joined, k_size, target);
  }
}

/// For one or two vectors of columns.
template <int Vectors>
HWY_NOINLINE void split_columns(Block<const float> weights, int64_t k_size, int32_t* parts) {
  for (int64_t first = 0; first < k_size; first += step, parts += step_words) {
    for (int64_t k = first; k < first + side; ++k) {
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) {
        const auto at = [&](int64_t row) HWY_ATTR {
          return row < k_size ? load(weights.data + row * weights.stride + v * lanes) : splat(0);
        };
        split_pair(at(k), at(k + side), parts + v * tile_words + (k - first) * side);
      }
    }
  }
}

/// From one pair of parts to the next, only one operand changes.
template <typename Square>
HWY_NOINLINE void add_piece(const int32_t* rows, const int32_t* columns, int64_t steps,
                            bool is_first, int32_t* sums, amx::Lookahead& shared_lookahead) {
  amx::Lookahead lookahead = shared_lookahead;
  const auto load_rows = [&](int64_t part) HWY_ATTR {
    Square::load_rows(rows + part, rows + part + tile_words, side);
  };
  const auto load_columns = [&](int64_t part) HWY_ATTR {
    Square::load_columns(columns + part, columns + part + tile_words, side);
  };
  if (is_first) {
    Square::clear_sums();
  } else {
    Square::load_sums(sums, step);
  }
  for (; steps > 0; --steps, rows += step_words, columns += step_words) {
    load_rows(high);
    load_columns(low);
    Square::add_by_columns();
    load_columns(high);
    Square::add_by_columns();
    lookahead.advance();
    load_columns(middle);
    Square::add_by_rows();
    load_rows(middle);
    Square::add_by_columns();
    load_columns(high);
    Square::add_by_rows();
    lookahead.advance();
    load_rows(low);
    Square::add_by_rows();
  }
  Square::store_sums(sums, step);
  shared_lookahead = lookahead;
}

/// One vector of one row's sums, by FMAs.
HWY_NOINLINE Vector multiply_plainly(const PanelGemm& gemm, int64_t row, int64_t column) {
  const int64_t width = round_up(gemm.columns, lanes);
  const float* weights = gemm.panel + column;
  Vector sum = splat(0);
  for (const Segment segment : gemm.segments) {
    for (const float factor : std::span(gemm.rows[row] + segment.offset, segment.length)) {
      sum = hn::MulAdd(splat(factor), load(weights), sum);
      weights += width;
    }
  }
  return sum;
}

HWY_NOINLINE void store_sums(const PanelGemm& given, int64_t first_column, const float* sums) {
  // A copy need not be read again after each store.
  const PanelGemm gemm = given;
  const int64_t columns = std::min(step, gemm.columns - first_column);
  for (int64_t row = 0; row < std::ssize(gemm.rows); ++row, sums += step) {
    for_each_vector(columns, [&](int64_t start, int64_t count) HWY_ATTR {
      const int64_t column = first_column + start;
      const int64_t offset = row * gemm.output.stride + column;
      Vector sum = load(sums + start);
      // The lower parts of an infinity are NaN, and so is a tiny number.
      if (HWY_UNLIKELY(!hn::AllFalse(Tag(), hn::IsNaN(sum)))) {
        sum = multiply_plainly(given, row, column);
      }
      if (gemm.bias != nullptr) {
        sum += load(gemm.bias + column, count);
      }
      if (gemm.addend != nullptr) {
        sum += load(gemm.addend + offset, count);
      }
      store(clamp(sum, splat(gemm.low), splat(gemm.high)), gemm.output.data + offset, count);
    });
  }
}

/// Asks for the lines that store_sums() will write, so that they arrive while the tiles work.
void prefetch_output(const PanelGemm& gemm, int64_t first_row, int64_t column) {
  for (int64_t row = first_row; row < std::min(first_row + step, std::ssize(gemm.rows)); ++row) {
    const float* output = gemm.output.data + row * gemm.output.stride + column;
    __builtin_prefetch(output, 0, 2);
    __builtin_prefetch(output + line_floats, 0, 2);
  }
}

void multiply_split(const PanelGemm& gemm, const int32_t* parts, int32_t* scratch) {
  const int64_t rows = std::ssize(gemm.rows);
  const int64_t k_size = k_of(gemm.segments);
  const int64_t width = round_up(gemm.columns, lanes);
  const int64_t all_steps = ceil_div(k_size, step);
  int32_t* sums = scratch;
  int32_t* piece = scratch + round_up(rows, step) * step;
  const amx::TilesInUse tiles;
  amx::Lookahead lookahead(gemm.upcoming.data(), std::ssize(gemm.upcoming) / 4,
                           2 * all_steps * ceil_div(rows, step) * ceil_div(width, step));
  for (int64_t column = 0; column < width; column += step) {
    for (int64_t first = 0; first < k_size; first += piece_k) {
      const int64_t length = std::min(piece_k, k_size - first);
      (width - column > lanes
           ? split_columns<2>
           : split_columns<1>)({gemm.panel + first * width + column, width}, length, piece);
      for (int64_t row = 0; row < rows; row += step) {
        if (first + length == k_size) {
          prefetch_output(gemm, row, column);
        }
        const int32_t* band = parts + (row / step * all_steps + first / step) * step_words;
        amx::with_square<true>(rows - row, width - column, [&]<typename Square>(Square) HWY_ATTR {
          add_piece<Square>(band, piece, ceil_div(length, step), first == 0, sums + row * step,
                            lookahead);
        });
      }
    }
    store_sums(gemm, column, reinterpret_cast<const float*>(sums));
  }
}

#endif

SplitKernels table([[maybe_unused]] Isa isa) {
#if HWY_TARGET == HWY_AVX3
  if (isa == Isa::amx) {
    return {split_rows, multiply_split};
  }
#endif
  return {};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::SplitKernels tenon::cpu::split_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)(isa);
}
#endif
