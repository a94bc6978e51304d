// From the sums of a QuantizedGemm to its output. Several vectors go through the stages
// together, so that testing for each stage costs little, and what their columns need stays in
// registers from row to row. An output of quantised values has its scale folded into all the
// others.

#include <cmath>

#include "cpu/simd/targets.h"
#include "cpu/simd/word_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/requantize.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// Calls work(index, its first column) for each of `Vectors` vectors.
template <int Vectors, typename Work>
HWY_INLINE void for_vectors(int64_t column, Work work) {
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    work(v, column + v * lanes);
  }
}

HWY_INLINE Vector load_or(const float* values, int64_t column, int64_t count, float fallback) {
  return values == nullptr ? splat(fallback) : load(values + column, count);
}

/// Some vectors of neighbouring columns.
template <int Vectors>
struct Strip {
  int64_t column;
  /// Of the last vector.
  int64_t count;
  Words offsets[Vectors] = {};
  Words weight_zeros[Vectors] = {};
  Vector scales[Vectors] = {};
  Vector bias[Vectors] = {};
};

/// To quantised values and back, for values that are already divided by `divisor`.
struct Rounder {
  Rounder(const QuantizedGemm::Rounding& rounding, float unit)
      : divisor(rounding.to.scale),
        low(static_cast<float>(rounding.to.lowest() - rounding.to.zero)),
        high(low + 255),
        shift(static_cast<float>(rounding.to.zero - rounding.from.zero) - whole_shifter),
        scale(rounding.from.scale / unit) {}

  HWY_INLINE Vector operator()(Vector x) const {
    return (clamp(x, splat(low), splat(high)) + splat(whole_shifter) + splat(shift)) * splat(scale);
  }

  float divisor;
  float low;
  float high;
  float shift;
  float scale;
};

class Finisher {
 public:
  Finisher(const QuantizedGemm& gemm, const SumsToFinish& block)
      : block_(block),
        rounds_(gemm.rounding.has_value()),
        residual_(gemm.residual.value_or(Quantization())),
        output_(gemm.output.value_or(Quantization())),
        has_quants_(block.output_type == output_.type),
        unit_(has_quants_ ? output_.scale : 1),
        rounding_(gemm.rounding.value_or(QuantizedGemm::Rounding()), unit_),
        residual_scale_(residual_.scale / unit_),
        low_(gemm.epilogue.low / unit_),
        high_(gemm.epilogue.high / unit_),
        clamps_(gemm.epilogue.clamps() && !saturation_clamps()) {}

  /// True if it has none of the stages that `IsPlain` leaves out.
  bool is_plain() const {
    return has_quants_ && !rounds_ && block_.kind != SumsToFinish::Kind::floats &&
           block_.residual.data == nullptr &&
           (block_.weight_zeros == nullptr || block_.terms.rows == nullptr);
  }

  template <int Vectors, bool IsPlain>
  HWY_INLINE void finish_strip(int64_t column, int64_t count) const {
    Strip<Vectors> strip{column, count};
    const Vector divisor = splat(rounds_ ? rounding_.divisor : unit_);
    for_vectors<Vectors>(column, [&](int v, int64_t at) HWY_ATTR {
      strip.offsets[v] =
          load_or_zero(block_.sum_bias, at, count) -
          load_or_zero(block_.terms.columns, at, count) * splat_word(block_.terms.factor);
      if constexpr (!IsPlain) {
        strip.weight_zeros[v] = load_or_zero(block_.weight_zeros, at, count);
      }
      strip.scales[v] = load_or(block_.scales, at, count, 1) / divisor;
      strip.bias[v] = load_or(block_.bias, at, count, 0) / divisor;
    });
    if constexpr (!IsPlain) {
      for (int64_t row = 0; row < block_.rows; ++row) {
        finish(strip, row);
      }
    } else if (block_.terms.rows != nullptr) {
      finish_plain<true>(strip);
    } else {
      finish_plain<false>(strip);
    }
  }

 private:
  /// As a rule the range of an output was calibrated after its ReLU.
  bool saturation_clamps() const {
    const auto lowest = static_cast<float>(output_.lowest() - output_.zero);
    return has_quants_ && low_ < lowest + 0.5F && high_ > lowest + 254.5F;
  }

  /// Four vectors fill one of bytes, so a narrow strip takes them from several rows.
  template <bool HasRowTerms, int Vectors>
  HWY_INLINE void finish_plain(const Strip<Vectors>& strip) const {
    constexpr int rows = 4 / Vectors;
    const Quants quants(output_);
    const Vector low = splat(low_);
    const Vector high = splat(high_);
    const int64_t last = block_.rows - 1;
    const Block<const std::int32_t> sums{block_.sums.data + strip.column, block_.sums.stride};
    const Block<std::uint8_t> output{static_cast<std::uint8_t*>(block_.output.data) + strip.column,
                                     block_.output.stride};
    for (int64_t first = 0; first <= last; first += rows) {
      const auto row_at = [&](int index) {
        return index == 0 ? first : std::min(first + index, last);
      };
      Vector y[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const int64_t row = row_at(i / Vectors);
        const int v = i % Vectors;
        Words sum = load_words(sums.data + row * sums.stride + v * lanes) + strip.offsets[v];
        if constexpr (HasRowTerms) {
          sum -= splat_word(block_.terms.rows[row].excess);
        }
        y[i] = hn::MulAdd(to_floats(sum), strip.scales[v], strip.bias[v]);
      }
      if (clamps_) {
        for_vectors<4>(0, [&](int v, int64_t) HWY_ATTR { y[v] = clamp(y[v], low, high); });
      }
      HWY_ALIGN std::uint8_t bytes[4 * lanes];
      quants.store(y, rows == 1 ? output.data + first * output.stride : bytes);
#pragma GCC unroll 4
      for (int row = 0; rows > 1 && row < rows; ++row) {
        std::memcpy(output.data + row_at(row) * output.stride, bytes + row * Vectors * lanes,
                    Vectors * lanes);
      }
    }
  }

  template <int Vectors>
  HWY_INLINE void finish(const Strip<Vectors>& strip, int64_t row) const {
    const int64_t column = strip.column;
    const int64_t start = row * block_.output.stride;
    Vector y[Vectors];
    sum_up(strip, row, y);
    if (block_.output_type != ElementType::int32) {
      scale(strip, y);
      add_residual(row * block_.residual.stride, column, strip.count, y);
    }
    if (clamps_) {
      for_vectors<Vectors>(
          column, [&](int v, int64_t) HWY_ATTR { y[v] = clamp(y[v], splat(low_), splat(high_)); });
    }
    if (!has_quants_) {
      float* output = static_cast<float*>(block_.output.data) + start;
      for_vectors<Vectors>(
          column, [&](int v, int64_t at) HWY_ATTR { store(y[v], output + at, strip.count); });
      return;
    }
    const Quants quants(output_);
    std::uint8_t* output = static_cast<std::uint8_t*>(block_.output.data) + start;
    if constexpr (Vectors == 1) {
      quants.store(y[0], output + column, strip.count);
    } else {
      quants.store(y, output + column);
    }
  }

  /// Leaves the bits of int32 in `y`, unless the sums are floats.
  template <int Vectors>
  HWY_INLINE void sum_up(const Strip<Vectors>& strip, int64_t row, Vector (&y)[Vectors]) const {
    const int64_t column = strip.column;
    const std::int32_t* given = block_.sums.data + row * block_.sums.stride;
    Words sums[Vectors];
    for_vectors<Vectors>(column,
                         [&](int v, int64_t at) HWY_ATTR { sums[v] = load_words(given + at); });
    if (block_.terms.rows != nullptr) {
      const RowTerms terms = block_.terms.rows[row];
      for_vectors<Vectors>(column,
                           [&](int v, int64_t) HWY_ATTR { sums[v] -= splat_word(terms.excess); });
      if (block_.weight_zeros != nullptr) {
        for_vectors<Vectors>(column, [&](int v, int64_t) HWY_ATTR {
          sums[v] -= strip.weight_zeros[v] * splat_word(terms.sum);
        });
      }
    }
    for_vectors<Vectors>(column, [&](int v, int64_t) HWY_ATTR {
      y[v] = hn::BitCast(Tag(), sums[v] + strip.offsets[v]);
    });
  }

  template <int Vectors>
  HWY_INLINE void scale(const Strip<Vectors>& strip, Vector (&y)[Vectors]) const {
    if (block_.kind != SumsToFinish::Kind::floats) {
      for_vectors<Vectors>(
          0, [&](int v, int64_t) HWY_ATTR { y[v] = to_floats(hn::BitCast(WordTag(), y[v])); });
    }
    for_vectors<Vectors>(0, [&](int v, int64_t) HWY_ATTR {
      y[v] = hn::MulAdd(y[v], strip.scales[v], strip.bias[v]);
    });
    if (rounds_) {
      for_vectors<Vectors>(0, [&](int v, int64_t) HWY_ATTR { y[v] = rounding_(y[v]); });
    }
  }

  template <int Vectors>
  HWY_INLINE void add_residual(int64_t start, int64_t column, int64_t count,
                               Vector (&y)[Vectors]) const {
    if (residual_.type != ElementType::undefined) {
      const Quants quants(residual_);
      const std::uint8_t* residual = static_cast<const std::uint8_t*>(block_.residual.data) + start;
      for_vectors<Vectors>(column, [&](int v, int64_t at) HWY_ATTR {
        y[v] = hn::MulAdd(quants.load(residual + at, count), splat(residual_scale_), y[v]);
      });
    } else if (block_.residual.data != nullptr) {
      const float* residual = static_cast<const float*>(block_.residual.data) + start;
      for_vectors<Vectors>(column, [&](int v, int64_t at) HWY_ATTR {
        y[v] = hn::MulAdd(load(residual + at, count), splat(residual_scale_), y[v]);
      });
    }
  }

  SumsToFinish block_;
  bool rounds_;
  Quantization residual_;
  Quantization output_;
  bool has_quants_;
  /// What 1 stands for in the output.
  float unit_;
  Rounder rounding_;
  float residual_scale_;
  float low_;
  float high_;
  bool clamps_;
};

HWY_FLATTEN void finish_sums(const QuantizedGemm& gemm, const SumsToFinish& block) {
  constexpr int together = 4;
  const Finisher finisher(gemm, block);
  const int64_t columns = block.columns;
  int64_t column = 0;
  if (finisher.is_plain()) {
    for (; panel_vectors == 4 && column + 4 * lanes <= columns; column += 4 * lanes) {
      finisher.finish_strip<panel_vectors, true>(column, lanes);
    }
    for (; column + 2 * lanes <= columns; column += 2 * lanes) {
      finisher.finish_strip<2, true>(column, lanes);
    }
    for (; column + lanes <= columns; column += lanes) {
      finisher.finish_strip<1, true>(column, lanes);
    }
  }
  for (; column + together * lanes <= columns; column += together * lanes) {
    finisher.finish_strip<together, false>(column, lanes);
  }
  for (; column < columns; column += lanes) {
    finisher.finish_strip<1, false>(column, columns - column);
  }
}

HWY_FLATTEN Extremes find_extremes(Block<const float> values, int64_t rows, int64_t columns) {
  Vector least[2] = {splat(*values.data), splat(*values.data)};
  Vector largest[2] = {least[0], least[0]};
  // The bits of a NaN, without its sign, are above those of infinity.
  Words magnitude = splat_word(0);
  const auto include = [&](int chain, Vector x) HWY_ATTR {
    least[chain] = hn::Min(least[chain], x);
    largest[chain] = hn::Max(largest[chain], x);
    magnitude = hn::Max(magnitude, hn::BitCast(WordTag(), hn::Abs(x)));
  };
  for (int64_t row = 0; row < rows; ++row, values.data += values.stride) {
    int64_t column = 0;
    for (; column + 2 * lanes <= columns; column += 2 * lanes) {
      include(0, load(values.data + column));
      include(1, load(values.data + column + lanes));
    }
    for (; column < columns; column += lanes) {
      const int64_t count = columns - column;
      include(0, fill_past(load(values.data + column, count), count, *values.data));
    }
  }
  if (hn::GetLane(hn::MaxOfLanes(WordTag(), magnitude)) > 0x7f80'0000) {
    return {NAN, NAN};
  }
  return {hn::GetLane(hn::MinOfLanes(Tag(), hn::Min(least[0], least[1]))),
          hn::GetLane(hn::MaxOfLanes(Tag(), hn::Max(largest[0], largest[1])))};
}

FinishKernels table() {
  return {finish_sums, find_extremes};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::FinishKernels tenon::cpu::finish_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
