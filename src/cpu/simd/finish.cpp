// From the sums of a QuantizedProduct to its output. Several vectors go through the stages
// together, so that testing for each stage costs little.

#include "cpu/simd/targets.h"
#include "cpu/word_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/finish.cpp"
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

class Finisher {
 public:
  Finisher(const QuantizedProduct& product, const SumsToFinish& block)
      : block_(block),
        rounds_(product.rounding.has_value()),
        rounding_(product.rounding.value_or(QuantizedProduct::Rounding())),
        residual_(product.residual.value_or(Quantization())),
        output_(product.output.value_or(Quantization())),
        has_codes_(block.output_type == output_.type),
        is_prescaled_(has_codes_ && !rounds_ && block.residual.data == nullptr),
        clamps_(product.epilogue.clamps()),
        low_(product.epilogue.low / (is_prescaled_ ? output_.scale : 1)),
        high_(product.epilogue.high / (is_prescaled_ ? output_.scale : 1)) {}

  /// `count` is that of the last vector.
  template <int Vectors>
  HWY_INLINE void finish(int64_t row, int64_t column, int64_t count) const {
    const int64_t start = row * block_.output.stride;
    Vector y[Vectors];
    sum_up(row, column, y);
    if (block_.output_type != ElementType::int32) {
      scale(column, y);
      add_residual(row * block_.residual.stride, column, count, y);
    }
    if (clamps_) {
      for_vectors<Vectors>(
          column, [&](int v, int64_t) HWY_ATTR { y[v] = clamp(y[v], splat(low_), splat(high_)); });
    }
    if (!has_codes_) {
      float* output = static_cast<float*>(block_.output.data) + start;
      for_vectors<Vectors>(column,
                           [&](int v, int64_t at) HWY_ATTR { store(y[v], output + at, count); });
      return;
    }
    if (!is_prescaled_) {
      for_vectors<Vectors>(column, [&](int v, int64_t) HWY_ATTR { y[v] /= splat(output_.scale); });
    }
    const Codes codes(output_);
    std::uint8_t* output = static_cast<std::uint8_t*>(block_.output.data) + start;
    if constexpr (Vectors == 1) {
      codes.store(y[0], output + column, count);
    } else {
      codes.store(y, output + column);
    }
  }

 private:
  /// Leaves the bits of int32 in `y`, unless the sums are floats.
  template <int Vectors>
  HWY_INLINE void sum_up(int64_t row, int64_t column, Vector (&y)[Vectors]) const {
    const std::int32_t* given = block_.sums.data + row * block_.sums.stride;
    Words sums[Vectors];
    for_vectors<Vectors>(column,
                         [&](int v, int64_t at) HWY_ATTR { sums[v] = load_words(given + at); });
    if (block_.kind == SumsToFinish::Kind::whole_floats) {
      for_vectors<Vectors>(column, [&](int v, int64_t) HWY_ATTR {
        sums[v] = hn::ConvertTo(WordTag(), hn::BitCast(Tag(), sums[v]));
      });
    }
    const RowTerms terms = block_.row_terms == nullptr ? RowTerms() : block_.row_terms[row];
    if (block_.weight_zeros != nullptr) {
      for_vectors<Vectors>(column, [&](int v, int64_t at) HWY_ATTR {
        sums[v] -= load_words(block_.weight_zeros + at) * splat_word(terms.sum);
      });
    }
    for_vectors<Vectors>(column, [&](int v, int64_t at) HWY_ATTR {
      y[v] =
          hn::BitCast(Tag(), sums[v] + load_words(block_.offsets + at) - splat_word(terms.excess));
    });
  }

  template <int Vectors>
  HWY_INLINE void scale(int64_t column, Vector (&y)[Vectors]) const {
    if (block_.kind != SumsToFinish::Kind::floats) {
      for_vectors<Vectors>(
          column, [&](int v, int64_t) HWY_ATTR { y[v] = to_floats(hn::BitCast(WordTag(), y[v])); });
    }
    for_vectors<Vectors>(column, [&](int v, int64_t at) HWY_ATTR {
      y[v] = hn::MulAdd(y[v], load(block_.scales + at), load(block_.bias + at));
    });
    if (rounds_) {
      const Codes codes(rounding_.to);
      const Vector shift = splat(static_cast<float>(rounding_.to.zero - rounding_.from.zero));
      for_vectors<Vectors>(column, [&](int v, int64_t) HWY_ATTR {
        y[v] = (round_small(codes.saturate(y[v])) + shift) * splat(rounding_.from.scale);
      });
    }
  }

  template <int Vectors>
  HWY_INLINE void add_residual(int64_t start, int64_t column, int64_t count,
                               Vector (&y)[Vectors]) const {
    if (residual_.type != ElementType::undefined) {
      const Codes codes(residual_);
      const std::uint8_t* residual = static_cast<const std::uint8_t*>(block_.residual.data) + start;
      for_vectors<Vectors>(column, [&](int v, int64_t at) HWY_ATTR {
        y[v] += codes.load(residual + at, count) * splat(residual_.scale);
      });
    } else if (block_.residual.data != nullptr) {
      const float* residual = static_cast<const float*>(block_.residual.data) + start;
      for_vectors<Vectors>(column,
                           [&](int v, int64_t at) HWY_ATTR { y[v] += load(residual + at, count); });
    }
  }

  SumsToFinish block_;
  bool rounds_;
  QuantizedProduct::Rounding rounding_;
  Quantization residual_;
  Quantization output_;
  bool has_codes_;
  bool is_prescaled_;
  bool clamps_;
  float low_;
  float high_;
};

HWY_FLATTEN void finish_sums(const QuantizedProduct& product, const SumsToFinish& block) {
  constexpr int together = 4;
  const Finisher finisher(product, block);
  const int64_t rows = block.rows;
  const int64_t columns = block.columns;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t column = 0;
    for (; column + together * lanes <= columns; column += together * lanes) {
      finisher.finish<together>(row, column, lanes);
    }
    for (; column < columns; column += lanes) {
      finisher.finish<1>(row, column, columns - column);
    }
  }
}

FinishKernels table() {
  return {finish_sums};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::FinishKernels tenon::cpu::finish_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
