// GEMMs with one row or one column, for which the tile of gemm.cpp has too few sums to keep
// the FMA units busy.

#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/gemv.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t lookahead_bytes = 1024;

/// Several panels at once are also several streams from memory, which is faster than one.
template <int Panels, typename Weight>
HWY_INLINE void multiply_row_by(const PanelGemm& gemm, int64_t panel_stride, int64_t column) {
  constexpr int vectors = Panels * panel_vectors;
  constexpr int64_t width = panel_vectors * lanes;
  const Weight* panel = reinterpret_cast<const Weight*>(gemm.panel) + column / width * panel_stride;
  Vector sums[vectors] = {};
  clear(sums);
  for (const Segment segment : gemm.segments) {
    for (const float factor : std::span(gemm.rows[0] + segment.offset, segment.length)) {
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) {
        const Weight* weights =
            panel + v / panel_vectors * panel_stride + v % panel_vectors * lanes;
        if (v % panel_vectors * lanes * sizeof(Weight) % 64 == 0) {
          __builtin_prefetch(weights + lookahead_bytes / sizeof(Weight));
        }
        sums[v] = hn::MulAdd(splat(factor), load(weights), sums[v]);
      }
      panel += width;
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < vectors; ++v, column += lanes) {
    const Vector biased = gemm.bias == nullptr ? sums[v] : sums[v] + load(gemm.bias + column);
    const Vector sum = gemm.addend == nullptr ? biased : biased + load(gemm.addend + column);
    store(clamp(sum, splat(gemm.low), splat(gemm.high)), gemm.output.data + column);
  }
}

template <typename Weight>
void multiply_row_of(const PanelGemm& gemm, int64_t panel_stride) {
  constexpr int together = 8 / panel_vectors;
  constexpr int64_t width = panel_vectors * lanes;
  int64_t column = 0;
  for (; column + together * width <= gemm.columns; column += together * width) {
    multiply_row_by<together, Weight>(gemm, panel_stride, column);
  }
  for (; column < gemm.columns; column += width) {
    multiply_row_by<1, Weight>(gemm, panel_stride, column);
  }
}

void multiply_row(const PanelGemm& gemm, int64_t panel_stride, ElementType type) {
  if constexpr (converts_float16) {
    if (type != ElementType::float32) {
      return type == ElementType::float16 ? multiply_row_of<hwy::float16_t>(gemm, panel_stride)
                                          : multiply_row_of<hwy::bfloat16_t>(gemm, panel_stride);
    }
  }
  multiply_row_of<float>(gemm, panel_stride);
}

/// Vectors run along K.
HWY_FLATTEN void multiply_column(const PanelGemm& gemm) {
  constexpr int together = 4;
  float column[max_kc];
  int64_t k_size = 0;
  for (const Segment segment : gemm.segments) {
    for (const int64_t end = k_size + segment.length; k_size < end; ++k_size) {
      column[k_size] = gemm.panel[k_size * lanes];
    }
  }
  const int64_t rows = std::ssize(gemm.rows);
  for (int64_t first = 0; first < rows; first += together) {
    Vector sums[together] = {};
    clear(sums);
    const float* weights = column;
    for (const Segment segment : gemm.segments) {
      for_each_vector(segment.length, [&](int64_t start, int64_t count) HWY_ATTR {
#pragma GCC unroll 4
        for (int r = 0; r < together; ++r) {
          const float* row = gemm.rows[std::min(first + r, rows - 1)] + segment.offset;
          sums[r] = hn::MulAdd(load(row + start, count), load(weights + start, count), sums[r]);
        }
      });
      weights += segment.length;
    }
#pragma GCC unroll 4
    for (int r = 0; r < together; ++r) {
      if (const int64_t offset = (first + r) * gemm.output.stride; first + r < rows) {
        const float sum = sum_of_lanes(sums[r]) + (gemm.bias == nullptr ? 0 : *gemm.bias) +
                          (gemm.addend == nullptr ? 0 : gemm.addend[offset]);
        gemm.output.data[offset] =
            hn::GetLane(clamp(splat(sum), splat(gemm.low), splat(gemm.high)));
      }
    }
  }
}

SkinnyKernels table() {
  return {multiply_row, multiply_column, converts_float16};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::SkinnyKernels tenon::cpu::skinny_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
