// A GEMM that skips the zeros of its left operand, which after a ReLU are half of it or more.
//
// One row's sums stay in eight registers. A mask names the row's nonzeros in a chunk of K, and each
// meets its weights straight from the L1 cache. That takes a load for every FMA, so a product costs
// about 1.4 times what it does in gemm.cpp. Lists of indices were measured too: their scalar loads
// take a third of the cache's bandwidth. The products are added in the same order as there.

#include <bit>

#define TENON_SKIPS_SSE4
#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/sparse_gemm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::uint64_t;

/// NaN is not zero.
HWY_INLINE uint64_t nonzeros_of(const float* values, int64_t count) {
  uint64_t bits = 0;
  hn::StoreMaskBits(Tag(), hn::Not(hn::Eq(load(values, count), hn::Zero(Tag()))),
                    reinterpret_cast<std::uint8_t*>(&bits));
  return bits;
}

HWY_FLATTEN int64_t find_nonzeros(std::span<const float* const> rows,
                                  std::span<const Segment> chunks, uint64_t* masks) {
  int64_t total = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      const float* values = rows[row] + chunks[chunk].offset;
      uint64_t mask = 0;
      for_each_vector(chunks[chunk].length, [&](int64_t start, int64_t count) HWY_ATTR {
        mask |= nonzeros_of(values + start, count) << start;
      });
      masks[chunk * rows.size() + row] = mask;
      total += std::popcount(mask);
    }
  }
  return total;
}

/// The weights that meet one chunk.
template <int Vectors, typename Weight>
struct Weights {
  static constexpr int count = ceil_div(Vectors, panel_vectors);

  /// The last panel may be narrower.
  static constexpr int64_t width_of(int panel) {
    return std::min(panel_vectors, Vectors - panel * panel_vectors) * lanes;
  }

  HWY_INLINE Weights(const SparseGemm& sparse, int64_t k) {
#pragma GCC unroll 4
    for (int panel = 0; panel < count; ++panel) {
      starts[panel] = static_cast<const Weight*>(sparse.panels[panel]) + k * width_of(panel);
    }
  }

  HWY_INLINE const Weight* at(int panel, int64_t k) const {
    return starts[panel] + k * width_of(panel);
  }

  HWY_INLINE void prefetch(int64_t k) const {
#pragma GCC unroll 4
    for (int panel = 0; panel < count; ++panel) {
#pragma GCC unroll 4
      for (int64_t column = 0; column < width_of(panel); column += 64 / sizeof(Weight)) {
        __builtin_prefetch(at(panel, k) + column, 0, 2);
      }
    }
  }

  const Weight* starts[count];
};

template <int Vectors>
HWY_INLINE void finish_row(const PanelGemm& gemm, int64_t row, const Vector (&sums)[Vectors]) {
  const int64_t offset = row * gemm.output.stride;
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) {
    const int64_t column = v * lanes;
    const int64_t count = v + 1 < Vectors ? lanes : gemm.columns - column;
    Vector sum = gemm.bias == nullptr ? sums[v] : sums[v] + load(gemm.bias + column, count);
    if (gemm.addend != nullptr) {
      sum += load(gemm.addend + offset + column, count);
    }
    store(clamp(sum, splat(gemm.low), splat(gemm.high)), gemm.output.data + offset + column, count);
  }
}

template <int Vectors>
HWY_INLINE void prefetch_row(const PanelGemm& gemm, int64_t row) {
  const int64_t offset = row * gemm.output.stride;
  const float* addend = gemm.addend == nullptr ? gemm.output.data : gemm.addend;
#pragma GCC unroll 8
  for (int64_t column = 0; column < Vectors * lanes; column += line_floats) {
    __builtin_prefetch(gemm.output.data + offset + column, 0, 2);
    __builtin_prefetch(addend + offset + column, 0, 2);
  }
}

template <int Vectors, typename Weight>
HWY_INLINE void add_nonzeros(const float* values, uint64_t mask,
                             const Weights<Vectors, Weight>& weights, Vector (&sums)[Vectors]) {
  for (; mask != 0; mask &= mask - 1) {
    const int64_t k = std::countr_zero(mask);
    const Vector factor = splat(values[k]);
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const Weight* line = weights.at(v / panel_vectors, k);
      sums[v] = hn::MulAdd(factor, load(line + v % panel_vectors * lanes), sums[v]);
    }
  }
}

template <int Vectors, typename Weight>
HWY_NOINLINE HWY_FLATTEN void multiply_by(const SparseGemm& sparse) {
  const PanelGemm gemm = sparse.gemm;
  const int64_t rows = std::ssize(gemm.rows);
  const int64_t chunks = std::ssize(gemm.segments);
  int64_t first = 0;
  for (int64_t chunk = 0; chunk < chunks; first += gemm.segments[chunk++].length) {
    const Weights<Vectors, Weight> weights(sparse, first);
    const uint64_t* masks = sparse.masks + chunk * rows;
    const bool is_last = chunk + 1 == chunks;

    // Each row asks for its share of the next chunk's weights: those that any row will meet.
    const Weights<Vectors, Weight> upcoming(
        sparse, is_last ? sparse.upcoming_k : first + gemm.segments[chunk].length);
    uint64_t wanted = 0;
    for (const uint64_t mask : std::span(is_last ? sparse.masks : masks + rows, rows)) {
      wanted |= mask;
    }
    const int64_t share = ceil_div(std::popcount(wanted), rows);

    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t asked = 0; asked < share && wanted != 0; ++asked, wanted &= wanted - 1) {
        upcoming.prefetch(std::countr_zero(wanted));
      }
      if (is_last) {
        prefetch_row<Vectors>(gemm, row);
      }
      float* kept = sparse.sums + row * Vectors * lanes;
      Vector sums[Vectors];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        sums[v] = chunk == 0 ? hn::Zero(Tag()) : load(kept + v * lanes);
      }
      add_nonzeros(gemm.rows[row] + gemm.segments[chunk].offset, masks[row], weights, sums);
      if (is_last) {
        finish_row(gemm, row, sums);
        continue;
      }
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        store(sums[v], kept + v * lanes);
      }
    }
  }
}

template <int Vectors = SparseGemm::vectors>
HWY_INLINE void multiply_by_floats(const SparseGemm& sparse) {
  if constexpr (Vectors > SparseGemm::least_vectors) {
    if (sparse.gemm.columns <= (Vectors - 1) * lanes) {
      return multiply_by_floats<Vectors - 1>(sparse);
    }
  }
  multiply_by<Vectors, float>(sparse);
}

SparseKernels table() {
  if constexpr (converts_float16) {
    const auto multiply = [](const SparseGemm& sparse) HWY_ATTR {
      if (sparse.type == ElementType::float32) {
        multiply_by_floats(sparse);
      } else if (sparse.type == ElementType::float16) {
        multiply_by<SparseGemm::vectors, hwy::float16_t>(sparse);
      } else {
        multiply_by<SparseGemm::vectors, hwy::bfloat16_t>(sparse);
      }
    };
    return {find_nonzeros, multiply};
  }
  return {};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::SparseKernels tenon::cpu::sparse_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
