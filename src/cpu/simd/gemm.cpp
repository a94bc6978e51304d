// The inner loop of every matmul and convolution.
//
// A tile of sums stays in registers: six rows by four vectors with 32 registers, by two with 16.
// For each step in K it loads one row of the packed panel and broadcasts one float from each
// left row, so the left operand is read where it lies and is never packed.

#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr int tile_rows = 6;
/// A tile that is one vector wide needs more rows to keep the FMA units busy.
constexpr int narrow_tile_rows = 10;
constexpr int64_t unrolled_steps = 4;

/// An unrolled round issues one for each of the panel's cache lines that it uses, or for each step.
constexpr int64_t prefetches_per_round(int64_t vectors) {
  return std::min(ceil_div(unrolled_steps * vectors * lanes, line_floats), unrolled_steps);
}

template <int Rows, int Vectors>
using Sums = Vector[Rows][Vectors];

template <int Rows, int Vectors>
HWY_INLINE void add_step(const float* const (&left)[Rows], int64_t k_size,
                         const Vector (&right)[Vectors], Sums<Rows, Vectors>& sums) {
#pragma GCC unroll 10
  for (int r = 0; r < Rows; ++r) {
    const Vector factor = splat(left[r][k_size]);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      accumulate(factor, right[v], sums[r][v]);
    }
  }
}

template <int Vectors>
HWY_INLINE void load_line(const auto* panel, Vector (&right)[Vectors]) {
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    right[v] = load(panel + v * lanes);
  }
}

/// AVX-512's widest panel does not fit the L1 cache, so its rows are asked for a few steps early.
template <int Vectors>
HWY_INLINE void prefetch_panel([[maybe_unused]] const float* panel) {
  if constexpr (Vectors * lanes == max_panel_columns) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      __builtin_prefetch(panel + (unrolled_steps * Vectors + v) * lanes);
    }
  }
}

template <int Rows, int Vectors>
HWY_INLINE void add_segment(const float* const (&left)[Rows], Segment segment, const float*& panel,
                            Prefetcher& prefetcher, Sums<Rows, Vectors>& sums) {
  const int64_t end = segment.offset + segment.length;
  int64_t k_size = segment.offset;
  Vector right[Vectors];
  for (; k_size + unrolled_steps <= end; k_size += unrolled_steps) {
#pragma GCC unroll 4
    for (int step = 0; step < unrolled_steps; ++step) {
      if (step < prefetches_per_round(Vectors)) {
        prefetcher.advance();
      }
      prefetch_panel<Vectors>(panel);
      load_line(panel, right);
      add_step(left, k_size + step, right, sums);
      panel += Vectors * lanes;
    }
  }
  for (; k_size < end; ++k_size) {
    load_line(panel, right);
    add_step(left, k_size, right, sums);
    panel += Vectors * lanes;
  }
}

/// Stores a tile whose last vector is only partly inside the matrix, where masks are slow.
[[maybe_unused]] HWY_NOINLINE void store_ragged_tile(const PanelGemm gemm, int64_t first_row,
                                                     int64_t rows, const float* sums) {
  for (int64_t r = 0; r < rows; ++r) {
    const int64_t offset = (first_row + r) * gemm.output.stride;
    for (int64_t column = 0; column < gemm.columns; column += lanes) {
      const int64_t count = gemm.columns - column;
      Vector sum = load(sums + r * panel_vectors * lanes + column);
      if (gemm.bias != nullptr) {
        sum += load(gemm.bias + column, count);
      }
      if (gemm.addend != nullptr) {
        sum += load(gemm.addend + offset + column, count);
      }
      store(clamp(sum, splat(gemm.low), splat(gemm.high)), gemm.output.data + offset + column,
            count);
    }
  }
}

template <int Rows, int Vectors>
HWY_INLINE void store_tile(const PanelGemm& gemm, int64_t first_row, bool clamps,
                           Sums<Rows, Vectors>& sums) {
  constexpr bool has_masks = HWY_TARGET == HWY_AVX3;
  const auto inside = hn::FirstN(Tag(), gemm.columns - (Vectors - 1) * lanes);
  const auto load_part = [&](const float* row, int v) HWY_ATTR {
    return has_masks && v == Vectors - 1 ? hn::MaskedLoad(inside, Tag(), row + v * lanes)
                                         : load(row + v * lanes);
  };
  if (!has_masks && gemm.columns != Vectors * lanes) {
    HWY_ALIGN float spilled[Rows * panel_vectors * lanes];
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      store(sums[i / Vectors][i % Vectors],
            spilled + (i / Vectors * panel_vectors + i % Vectors) * lanes);
    }
    store_ragged_tile(gemm, first_row, Rows, spilled);
    return;
  }
  const int64_t stride = gemm.output.stride;
  if (const float* bias = gemm.bias; bias != nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i / Vectors][i % Vectors] += load_part(bias, i % Vectors);
    }
  }
  if (gemm.addend != nullptr) {
    const float* addend = gemm.addend + first_row * stride;
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i / Vectors][i % Vectors] += load_part(addend + i / Vectors * stride, i % Vectors);
    }
  }
  if (clamps) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector& sum = sums[i / Vectors][i % Vectors];
      sum = clamp(sum, splat(gemm.low), splat(gemm.high));
    }
  }
  float* output = gemm.output.data + first_row * stride;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    float* target = output + i / Vectors * stride + i % Vectors * lanes;
    if (has_masks && i % Vectors == Vectors - 1) {
      hn::BlendedStore(sums[i / Vectors][i % Vectors], inside, Tag(), target);
    } else {
      store(sums[i / Vectors][i % Vectors], target);
    }
  }
}

/// Asks for the lines that the end of the tile will touch, so that they arrive while it is summed.
template <int Rows, int Vectors>
HWY_INLINE void prefetch_tile(const float* tile, int64_t stride) {
#pragma GCC unroll 10
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int64_t column = 0; column < Vectors * lanes; column += line_floats) {
      __builtin_prefetch(tile + r * stride + column, 0, 2);
    }
  }
}

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const PanelGemm& given, int64_t first_row, int64_t tiles,
                                 Prefetcher& shared_prefetcher) {
  // A copy need not be read again after each store.
  const PanelGemm gemm = given;
  const bool clamps = Epilogue{gemm.low, gemm.high}.clamps();
  Prefetcher prefetcher = shared_prefetcher;
  for (int64_t row = first_row; row < first_row + tiles * Rows; row += Rows) {
    const int64_t stride = gemm.output.stride;
    prefetch_tile<Rows, Vectors>(gemm.output.data + row * stride, stride);
    if (gemm.addend != nullptr && gemm.addend != gemm.output.data) {
      prefetch_tile<Rows, Vectors>(gemm.addend + row * stride, stride);
    }
    const float* left[Rows];
    Sums<Rows, Vectors> sums;
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      left[i / Vectors] = gemm.rows[row + i / Vectors];
      sums[i / Vectors][i % Vectors] = hn::Zero(Tag());
    }
    const float* panel = gemm.panel;
    for (const Segment segment : gemm.segments) {
      add_segment(left, segment, panel, prefetcher, sums);
    }
    store_tile(gemm, row, clamps, sums);
  }
  shared_prefetcher = prefetcher;
}

/// The first tile reads a panel of a half type, and leaves it widened for the others. Its stores
/// hide behind its products.
template <int Rows = tile_rows>
HWY_NOINLINE void multiply_first_tile(const PanelGemm& given, int64_t rows,
                                      Prefetcher& shared_prefetcher) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return multiply_first_tile<Rows - 1>(given, rows, shared_prefetcher);
    }
  }
  const PanelGemm gemm = given;
  Prefetcher prefetcher = shared_prefetcher;
  const bool has_others = std::ssize(gemm.rows) > Rows;
  const float* left[Rows];
  Sums<Rows, panel_vectors> sums;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * panel_vectors; ++i) {
    left[i / panel_vectors] = gemm.rows[i / panel_vectors];
    sums[i / panel_vectors][i % panel_vectors] = hn::Zero(Tag());
  }
  int64_t place = 0;
  for (const Segment segment : gemm.segments) {
    for (int64_t k = segment.offset; k < segment.offset + segment.length; ++k) {
      const auto* halves = static_cast<const std::uint16_t*>(gemm.halves.data) + place;
      prefetcher.advance();
#pragma GCC unroll 2
      for (int64_t line = 0; line < panel_vectors * lanes; line += 2 * line_floats) {
        __builtin_prefetch(halves + 1024 + line);
      }
      Vector right[panel_vectors];
      if (gemm.halves.type == ElementType::float16) {
        load_line(reinterpret_cast<const hwy::float16_t*>(halves), right);
      } else {
        load_line(reinterpret_cast<const hwy::bfloat16_t*>(halves), right);
      }
#pragma GCC unroll 4
      for (int v = 0; has_others && v < panel_vectors; ++v) {
        store(right[v], gemm.halves.widened + place + v * lanes);
      }
      add_step(left, k, right, sums);
      place += panel_vectors * lanes;
    }
  }
  store_tile(gemm, 0, Epilogue{gemm.low, gemm.high}.clamps(), sums);
  shared_prefetcher = prefetcher;
}

template <int Vectors = panel_vectors, int Rows = Vectors == 1 ? narrow_tile_rows : tile_rows>
HWY_INLINE void dispatch_tiles(int64_t rows, int64_t vectors, const PanelGemm& gemm,
                               int64_t first_row, int64_t tiles, Prefetcher& prefetcher) {
  if constexpr (Vectors > 1 && Rows == tile_rows) {
    if (vectors < Vectors) {
      return dispatch_tiles<Vectors - 1>(rows, vectors, gemm, first_row, tiles, prefetcher);
    }
  }
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return dispatch_tiles<Vectors, Rows - 1>(rows, vectors, gemm, first_row, tiles, prefetcher);
    }
  }
  multiply_tiles<Rows, Vectors>(gemm, first_row, tiles, prefetcher);
}

void multiply_panel(const PanelGemm& gemm) {
  // The rows are spread evenly: a last tile of one or two would leave the FMA units waiting.
  // They are counted in 32 bits, which divide faster.
  const auto rows = static_cast<int>(gemm.rows.size());
  const int64_t vectors = ceil_div(gemm.columns, lanes);
  const auto tiles =
      static_cast<int>(vectors == 1 ? ceil_div(rows, narrow_tile_rows) : ceil_div(rows, tile_rows));
  const int short_rows = rows / tiles;
  const int tall_tiles = rows % tiles;

  Prefetcher prefetcher{reinterpret_cast<const char*>(gemm.panel), 0};
  if (!gemm.upcoming.empty()) {
    constexpr int64_t line_bytes = line_floats * sizeof(float);
    int64_t rounds = 0;
    for (const Segment segment : gemm.segments) {
      rounds += segment.length / unrolled_steps;
    }
    const auto prefetches =
        static_cast<int>(std::max<int64_t>(rounds, 1) * prefetches_per_round(vectors) * tiles);
    const auto bytes = static_cast<int>(gemm.upcoming.size());
    prefetcher = {reinterpret_cast<const char*>(gemm.upcoming.data()),
                  std::min<int64_t>(line_bytes, (bytes + prefetches - 1) / prefetches)};
  }
  int done = 0;
  if constexpr (converts_float16) {
    if (gemm.halves.data != nullptr) {
      multiply_first_tile(gemm, short_rows + (tall_tiles > 0 ? 1 : 0), prefetcher);
      done = 1;
    }
  }
  if (tall_tiles > done) {
    dispatch_tiles(short_rows + 1, vectors, gemm, done * (short_rows + 1), tall_tiles - done,
                   prefetcher);
    done = tall_tiles;
  }
  dispatch_tiles(short_rows, vectors, gemm, done * short_rows + tall_tiles, tiles - done,
                 prefetcher);
}

GemmKernels table() {
  static_assert(panel_vectors * lanes <= max_panel_columns);
  return {lanes, tile_rows, panel_vectors * lanes, multiply_panel};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::GemmKernels tenon::cpu::gemm_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
