// A depthwise convolution of 8-bit values along one row, for one vector of channels at a time.
//
// Two input rows are first woven into words of two int16, less their zero point. One instruction
// then multiplies both by their taps and adds the products, exactly. A tile is eight output pixels.

#include "cpu/simd/targets.h"
#include "cpu/simd/word_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/quantized_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;

constexpr int tile_pixels = QuantizedStretch::tile_pixels;

/// A word with `half` in both its halves.
HWY_INLINE Words in_both_halves(Words half) {
  return hn::Or(hn::And(half, splat_word(0xffff)), hn::ShiftLeft<16>(half));
}

/// Fills a vector for each input column of `run`, with zeros for the padding.
template <bool HasBoth>
HWY_INLINE void weave(const QuantizedStretch& stretch, const QuantizedStretch::Pair& pair,
                      const QuantizedStretch::Columns& run, int64_t channel, int64_t count,
                      int32_t* woven) {
  const Words flips = in_both_halves(splat_word(stretch.flip));
  const Words less_zero = in_both_halves(splat_word(-stretch.zero));
  const int64_t step = stretch.column_step * stretch.channels;
  const int64_t first = run.first * stretch.channels + channel;
  const std::uint8_t* upper = pair.upper + first;
  const std::uint8_t* lower = pair.lower + first;
  const int64_t inside = run.inside;
  const int64_t outside = run.outside;
  const int64_t length = stretch.run_length;
  for (int64_t i = 0; i < inside; ++i) {
    hn::StoreU(splat_word(0), WordTag(), woven + i * lanes);
  }
  for (int64_t i = inside; i < outside; ++i, upper += step, lower += step) {
    Words both = load_bytes(upper, count);
    if constexpr (HasBoth) {
      both = hn::Or(both, hn::ShiftLeft<16>(load_bytes(lower, count)));
    } else {
      both = pair.kept == 0xffff ? both : hn::ShiftLeft<16>(both);
    }
    hn::StoreU(add_halves(hn::Xor(both, flips), less_zero), WordTag(), woven + i * lanes);
  }
  for (int64_t i = outside; i < length; ++i) {
    hn::StoreU(splat_word(0), WordTag(), woven + i * lanes);
  }
}

HWY_INLINE void weave_pairs(const QuantizedStretch& stretch, int64_t channel, int64_t count) {
  int32_t* woven = stretch.woven;
  for (const QuantizedStretch::Pair& pair : stretch.pairs) {
    for (const QuantizedStretch::Columns& run : stretch.runs) {
      pair.kept == -1 ? weave<true>(stretch, pair, run, channel, count, woven)
                      : weave<false>(stretch, pair, run, channel, count, woven);
      woven += stretch.run_length * lanes;
    }
  }
}

/// `Step` is that between the pixels' vectors, or 0 if it is not known at compile time.
template <int Step>
HWY_INLINE void multiply_woven(const QuantizedStretch& stretch, int64_t channel, int64_t count,
                               int32_t* sums) {
  const int64_t step = (Step == 0 ? stretch.pixel_step : Step) * lanes;
  const int64_t tap_step = stretch.tap_step * lanes;
  const int64_t taps = stretch.taps;
  const int64_t tap_words = round_up(stretch.channels, lanes);
  const int64_t pair_words = std::ssize(stretch.runs) * stretch.run_length * lanes;
  const int64_t sum_stride = stretch.sums.stride;
  const Words less_zeros =
      in_both_halves(splat_word(0) - load_or_zero(stretch.weight_zeros, channel, count));
  for (int64_t pixel = 0; pixel < stretch.pixels; pixel += tile_pixels) {
    Words totals[tile_pixels];
#pragma GCC unroll 8
    for (Words& total : totals) {
      total = splat_word(0);
    }
    const int32_t* woven = stretch.woven + pixel * step;
    for (const QuantizedStretch::Pair& pair : stretch.pairs) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const Words given = load_words(pair.taps + tap * tap_words + channel);
        const Words weights = hn::And(add_halves(given, less_zeros), splat_word(pair.kept));
#pragma GCC unroll 8
        for (int x = 0; x < tile_pixels; ++x) {
          totals[x] += multiply_halves(weights, load_words(woven + tap * tap_step + x * step));
        }
      }
      woven += pair_words;
    }
#pragma GCC unroll 8
    for (int x = 0; x < tile_pixels; ++x) {
      hn::StoreU(totals[x], WordTag(), sums + (pixel + x) * sum_stride);
    }
  }
}

HWY_FLATTEN void convolve_quants(const QuantizedStretch& stretch) {
  for (int64_t done = 0; done < stretch.channel_count; done += lanes) {
    const int64_t channel = stretch.first_channel + done;
    const int64_t count = stretch.channel_count - done;
    count >= lanes ? weave_pairs(stretch, channel, lanes) : weave_pairs(stretch, channel, count);
    int32_t* sums = stretch.sums.data + done;
    stretch.pixel_step == 1 ? multiply_woven<1>(stretch, channel, count, sums)
                            : multiply_woven<0>(stretch, channel, count, sums);
  }
}

QuantizedDepthwiseKernels table() {
  return {convolve_quants};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::QuantizedDepthwiseKernels tenon::cpu::quantized_depthwise_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
