// A depthwise convolution of 8-bit values along one row, for four vectors of channels at a time.
//
// The input rows are first woven into words: four as bytes, or without VNNI two as int16. One
// instruction then multiplies them all by their taps and adds the products, exactly. A tile is
// eight output pixels of one vector.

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

/// Of one column.
constexpr int64_t woven_words = byte_lanes;

struct Halves {
  static constexpr int per_word = 2;

  static HWY_INLINE Words add(Words sums, Words values, Words weights) {
    return sums + multiply_halves(values, weights);
  }
};

#ifdef TENON_BYTE_PRODUCTS
struct Bytes {
  static constexpr int per_word = 4;

  static HWY_INLINE Words add(Words sums, Words values, Words weights) {
    return add_byte_products(sums, values, weights);
  }
};
#endif

/// Each word's low part, in all its parts.
template <typename Method>
HWY_INLINE Words spread(Words words) {
  return Method::per_word == 4 ? hn::And(words, splat_word(0xff)) * splat_word(0x0101'0101)
                               : hn::And(words, splat_word(0xffff)) * splat_word(0x1'0001);
}

/// Fills four vectors for each input column of `run`. The padding gets the zero point.
template <typename Method>
HWY_INLINE void weave(const QuantizedStretch& stretch, const QuantizedStretch::Lines& lines,
                      const QuantizedStretch::Columns& run, int64_t channel, int32_t* woven) {
  const auto pad = [&](int64_t begin, int64_t end) HWY_ATTR {
    const Words zero = spread<Method>(splat_word(stretch.zero));
    for (int64_t place = begin * woven_words; place < end * woven_words; place += lanes) {
      hn::StoreU(zero, WordTag(), woven + place);
    }
  };
  pad(0, run.inside);
  const auto rows = lines.rows;
  const auto flips = hn::Set(ByteTag(), stretch.flip);
  const int64_t step = stretch.column_step * stretch.channels;
  const int64_t row_bytes = stretch.width * stretch.channels;
  const int64_t outside = run.outside;
  int64_t place = run.first * stretch.channels + channel;
  const auto weave_column = [&](int64_t column, int64_t count) HWY_ATTR {
    const auto row = [&](int line) HWY_ATTR {
      return hn::Xor(load_byte_vector(ByteTag(), rows[line] + place, count), flips);
    };
    auto* target = reinterpret_cast<std::uint8_t*>(woven + column * woven_words);
    if constexpr (Method::per_word == 4) {
      hn::StoreInterleaved4(row(0), row(1), row(2), row(3), ByteTag(), target);
    } else {
      const auto high = hn::Zero(ByteTag());
      hn::StoreInterleaved4(row(0), high, row(1), high, ByteTag(), target);
    }
  };
  // Past the last channel it reads the next pixel's, which are never used.
  int64_t column = run.inside;
  for (; column < outside && place + woven_words <= row_bytes; ++column, place += step) {
    weave_column(column, woven_words);
  }
  for (; column < outside; ++column, place += step) {
    weave_column(column, row_bytes - place);
  }
  pad(outside, stretch.run_length);
}

/// The distances in what is woven, in words.
struct Steps {
  int64_t pixel;
  int64_t tap;
  int64_t lines;
};

/// Adds the products of neighbouring pixels with the weights less their zero points.
template <typename Method, int Pixels>
HWY_INLINE void add_taps(const QuantizedStretch& stretch, int64_t channel, Words zeros,
                         const int32_t* woven, Steps steps, Words (&totals)[Pixels]) {
  const auto add_each = [&](auto weights_at) HWY_ATTR {
    const int64_t tap_words = round_up(stretch.channels, lanes);
    const int32_t* values = woven;
    for (const QuantizedStretch::Lines& lines : stretch.lines) {
      for (int64_t tap = 0; tap < stretch.taps; ++tap) {
        const Words weights = hn::And(weights_at(lines.taps + tap * tap_words + channel),
                                      splat_word(static_cast<int32_t>(lines.kept)));
#pragma GCC unroll 8
        for (int x = 0; x < Pixels; ++x) {
          const Words given = load_words(values + tap * steps.tap + x * steps.pixel);
          totals[x] = Method::add(totals[x], given, weights);
        }
      }
      values += steps.lines;
    }
  };
  if constexpr (Method::per_word == 2) {
    add_each([&](const int32_t* taps) HWY_ATTR { return add_halves(load_words(taps), zeros); });
  } else {
    // The difference of two bytes is no byte, so the zero points have products of their own.
    if (stretch.weight_zeros != nullptr) {
      const auto negate = [&]() HWY_ATTR {
#pragma GCC unroll 8
        for (Words& total : totals) {
          total = hn::Neg(total);
        }
      };
      negate();
      add_each([&](const int32_t*) HWY_ATTR { return zeros; });
      negate();
    }
    add_each([&](const int32_t* taps) HWY_ATTR { return load_words(taps); });
  }
}

/// `Step` is that between the pixels' columns, or 0 if it is not known at compile time.
template <typename Method, int Step>
HWY_INLINE void multiply_woven(const QuantizedStretch& stretch, int64_t channel,
                               const int32_t* woven, int32_t* sums) {
  const Steps steps{(Step == 0 ? stretch.pixel_step : Step) * woven_words,
                    stretch.tap_step * woven_words,
                    std::ssize(stretch.runs) * stretch.run_length * woven_words};
  Words zeros = splat_word(0);
  if (stretch.weight_zeros != nullptr) {
    zeros = load_or_zero(stretch.weight_zeros, channel, stretch.channels - channel);
    zeros = spread<Method>(Method::per_word == 2 ? hn::Neg(zeros) : zeros);
  }
  // The input's zero point adds what a window full of it would give.
  Words excess[1] = {splat_word(0)};
  if (stretch.zero != 0) {
    HWY_ALIGN int32_t padding[lanes];
    hn::Store(spread<Method>(splat_word(stretch.zero)), WordTag(), padding);
    add_taps<Method>(stretch, channel, zeros, padding, {}, excess);
  }
  for (int64_t pixel = 0; pixel < stretch.pixels; pixel += tile_pixels) {
    Words totals[tile_pixels];
#pragma GCC unroll 8
    for (Words& total : totals) {
      total = hn::Neg(excess[0]);
    }
    add_taps<Method>(stretch, channel, zeros, woven + pixel * steps.pixel, steps, totals);
#pragma GCC unroll 8
    for (int x = 0; x < tile_pixels; ++x) {
      hn::StoreU(totals[x], WordTag(), sums + (pixel + x) * stretch.sums.stride);
    }
  }
}

template <typename Method>
HWY_FLATTEN void convolve_quants(const QuantizedStretch& given) {
  // A copy need not be read again after each store.
  const QuantizedStretch stretch = given;
  for (int64_t done = 0; done < stretch.channel_count; done += lanes) {
    const int64_t channel = stretch.first_channel + done;
    if (done % woven_words == 0) {
      int32_t* woven = stretch.woven;
      for (const QuantizedStretch::Lines& lines : stretch.lines) {
        for (const QuantizedStretch::Columns& run : stretch.runs) {
          weave<Method>(stretch, lines, run, channel, woven);
          woven += stretch.run_length * woven_words;
        }
      }
    }
    const int32_t* woven = stretch.woven + done % woven_words;
    int32_t* sums = stretch.sums.data + done;
    stretch.pixel_step == 1 ? multiply_woven<Method, 1>(stretch, channel, woven, sums)
                            : multiply_woven<Method, 0>(stretch, channel, woven, sums);
  }
}

QuantizedDepthwiseKernels table([[maybe_unused]] Isa isa) {
#ifdef TENON_BYTE_PRODUCTS
  if (has_byte_products(isa)) {
    return {convolve_quants<Bytes>};
  }
#endif
  return {convolve_quants<Halves>};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::QuantizedDepthwiseKernels tenon::cpu::quantized_depthwise_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)(isa);
}
#endif
