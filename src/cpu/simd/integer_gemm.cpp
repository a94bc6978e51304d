// The int32 twin of the loop in gemm.cpp. A tile of sums is four rows by the
// panel's vectors.

#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integer_gemm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using WholeTag = hn::RebindToUnsigned<Tag>;
using Wholes = hn::Vec<WholeTag>;

constexpr int tile_rows = 4;
constexpr int max_vectors = 4;

HWY_INLINE Wholes wholes(Vector bits) {
  return hn::BitCast(WholeTag(), bits);
}

template <int Rows, int Vectors>
HWY_INLINE void store_tile(const PanelGemm& gemm, int64_t first_row,
                           const Wholes (&sums)[Rows * Vectors]) {
#pragma GCC unroll 16
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int64_t column = i % Vectors * lanes;
    const int64_t offset = (first_row + i / Vectors) * gemm.output.stride + column;
    Wholes sum = sums[i];
    if (gemm.addend != nullptr) {
      sum += wholes(load(gemm.addend + offset, gemm.columns - column));
    }
    store(hn::BitCast(Tag(), sum), gemm.output.data + offset, gemm.columns - column);
  }
}

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const PanelGemm& gemm, int64_t first_row) {
  Wholes sums[Rows * Vectors];
#pragma GCC unroll 16
  for (Wholes& sum : sums) {
    sum = hn::Zero(WholeTag());
  }
  const float* const* rows = gemm.rows.data() + first_row;
  const float* panel = gemm.panel;
  for (const Segment segment : gemm.segments) {
    for (int64_t k_size = segment.offset; k_size < segment.offset + segment.length; ++k_size) {
#pragma GCC unroll 16
      for (int i = 0; i < Rows * Vectors; ++i) {
        std::uint32_t factor = 0;
        std::memcpy(&factor, rows[i / Vectors] + k_size, sizeof factor);
        sums[i] += hn::Mul(hn::Set(WholeTag(), factor), wholes(load(panel + i % Vectors * lanes)));
      }
      panel += Vectors * lanes;
    }
  }
  store_tile<Rows, Vectors>(gemm, first_row, sums);
}

template <int Vectors = max_vectors>
void multiply_panel(const PanelGemm& gemm) {
  if constexpr (Vectors > 1) {
    if (gemm.columns <= (Vectors - 1) * lanes) {
      return multiply_panel<Vectors - 1>(gemm);
    }
  }
  int64_t row = 0;
  for (; row + tile_rows <= std::ssize(gemm.rows); row += tile_rows) {
    multiply_tile<tile_rows, Vectors>(gemm, row);
  }
  for (; row < std::ssize(gemm.rows); ++row) {
    multiply_tile<1, Vectors>(gemm, row);
  }
}

auto table() {
  return &multiply_panel<>;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::Kernels tenon::cpu::with_integer_gemm(Kernels kernels, Isa isa) {
  kernels.multiply_panel = TENON_FOR_ISA(isa, table)();
  kernels.multiply_row = nullptr;
  kernels.multiply_column = nullptr;
  kernels.multiply_sparse = nullptr;
  kernels.multiply_split = nullptr;
  return kernels;
}
#endif
