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

/// The panel's cache lines that an unrolled round uses, and so the prefetches that it issues.
constexpr int64_t lines_per_round(int64_t vectors) {
  return ceil_div(unrolled_steps * vectors * lanes, line_floats);
}

template <int Rows, int Vectors>
using Sums = Vector[Rows][Vectors];

template <int Rows, int Vectors>
HWY_INLINE void add_step(const float* const (&left)[Rows], int64_t k_size, const float* panel,
                         Sums<Rows, Vectors>& sums) {
  Vector right[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    right[v] = load(panel + v * lanes);
  }
#pragma GCC unroll 10
  for (int r = 0; r < Rows; ++r) {
    const Vector factor = splat(left[r][k_size]);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      accumulate(factor, right[v], sums[r][v]);
    }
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
  for (; k_size + unrolled_steps <= end; k_size += unrolled_steps) {
#pragma GCC unroll 4
    for (int step = 0; step < unrolled_steps; ++step) {
      if (step < lines_per_round(Vectors)) {
        prefetcher.advance();
      }
      prefetch_panel<Vectors>(panel);
      add_step(left, k_size + step, panel, sums);
      panel += Vectors * lanes;
    }
  }
  for (; k_size < end; ++k_size) {
    add_step(left, k_size, panel, sums);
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
    const auto bytes_per_prefetch =
        static_cast<int>(unrolled_steps * vectors * lanes * sizeof(float)) /
        static_cast<int>(lines_per_round(vectors));
    prefetcher = {reinterpret_cast<const char*>(gemm.upcoming.data()),
                  std::min<int64_t>(line_bytes, (bytes_per_prefetch + tiles - 1) / tiles)};
  }
  if (tall_tiles > 0) {
    dispatch_tiles(short_rows + 1, vectors, gemm, 0, tall_tiles, prefetcher);
  }
  dispatch_tiles(short_rows, vectors, gemm, tall_tiles * (short_rows + 1), tiles - tall_tiles,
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
