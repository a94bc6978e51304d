// The transforms of winograd.cpp. A vector holds neighbouring channels of one pixel.

#include "cpu/simd/targets.h"
#include "cpu/simd/word_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/quantized_winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using HalfTag = hn::ScalableTag<std::int16_t>;
using Halves = hn::Vec<HalfTag>;

/// In place, for a row or a column of a tile.
template <int Side, int Step>
HWY_INLINE void transform_line(Halves* line) {
  const auto at = [&](int index) HWY_ATTR -> Halves& { return line[index * Step]; };
  if constexpr (Side == 2) {
    const Halves difference = at(2) - at(1);
    at(0) = at(2) - at(0);
    at(3) = at(3) - at(1);
    at(1) = at(2) + at(1);
    at(2) = difference;
  } else {
    const Halves even = at(4) - at(2);
    const Halves odd = at(3) - at(1);
    const Halves wide_even = at(4) - hn::ShiftLeft<2>(at(2));
    const Halves wide_odd = at(3) - hn::ShiftLeft<2>(at(1));
    at(0) = hn::ShiftLeft<2>(at(0) - at(2)) + even;
    at(5) = at(5) - at(3) - hn::ShiftLeft<2>(odd);
    at(1) = wide_even + wide_odd;
    at(2) = wide_even - wide_odd;
    at(3) = even + (odd + odd);
    at(4) = even - (odd + odd);
  }
}

template <int Side>
HWY_INLINE void transform_quants_of(const QuantizedTile tile) {
  constexpr int span = Side + 2;
  const hn::Rebind<std::uint8_t, HalfTag> bytes;
  const auto zero = hn::Set(HalfTag(), static_cast<std::int16_t>(tile.zero));
  for (int64_t channel = 0; channel < tile.channels; channel += hn::MaxLanes(HalfTag())) {
    Halves square[span * span];
    for (int y = 0; y < span; ++y) {
#pragma GCC unroll 6
      for (int x = 0; x < span; ++x) {
        const auto quants = hn::LoadU(bytes, tile.pixels[y * span + x] + channel);
        square[y * span + x] =
            hn::PromoteTo(HalfTag(), hn::Xor(quants, hn::Set(bytes, tile.flip))) - zero;
      }
      transform_line<Side, 1>(square + y * span);
    }
    for (int x = 0; x < span; ++x) {
      transform_line<Side, span>(square + x);
#pragma GCC unroll 6
      for (int y = 0; y < span; ++y) {
        std::int32_t* row = tile.packed.data + (y * span + x) * tile.packed.stride;
        hn::StoreU(square[y * span + x], HalfTag(), reinterpret_cast<std::int16_t*>(row) + channel);
      }
    }
  }
  for (int i = 0; tile.excesses != nullptr && i < span * span; ++i) {
    tile.excesses[i] = crossed_sum(tile.packed.data + i * tile.packed.stride, tile.channels / 2);
  }
}

HWY_FLATTEN void transform_quants(const QuantizedTile& tile) {
  tile.side == 2 ? transform_quants_of<2>(tile) : transform_quants_of<4>(tile);
}

/// The results are 2 or 24 times too large, and may wrap around.
template <int Side>
HWY_INLINE void transform_back(const Words (&line)[Side + 2], Words (&pixels)[Side]) {
  if constexpr (Side == 2) {
    pixels[0] = line[0] + line[1] + line[2];
    pixels[1] = line[1] - line[2] + line[3];
  } else {
    const Words inner_even = hn::ShiftLeft<2>(line[1] + line[2]);
    const Words inner_odd = hn::ShiftLeft<2>(line[1] - line[2]);
    const Words outer_even = line[3] + line[4];
    const Words outer_odd = hn::ShiftLeft<1>(line[3] - line[4]);
    pixels[0] = line[0] + inner_even + outer_even;
    pixels[1] = inner_odd + outer_odd;
    pixels[2] = inner_even + hn::ShiftLeft<2>(outer_even);
    pixels[3] = inner_odd + hn::ShiftLeft<2>(outer_odd + line[5]);
  }
}

/// Divides by 4, or by 9 x 64. Modulo 2^32 an odd number has an inverse.
template <int Side>
HWY_INLINE Words unscale(Words sums) {
  constexpr std::uint32_t inverse_of_9 = 0x38e3'8e39;
  static_assert(inverse_of_9 * 9 == 1);
  return Side == 2 ? hn::ShiftRight<2>(sums) : hn::ShiftRight<6>(sums * splat_word(inverse_of_9));
}

template <int Side>
HWY_INLINE void transform_sums_of(const SumTile tile) {
  constexpr int span = Side + 2;
  for (int64_t column = 0; column < tile.columns; column += lanes) {
    Words across[span][Side];
    for (int y = 0; y < span; ++y) {
      Words line[span];
#pragma GCC unroll 6
      for (int x = 0; x < span; ++x) {
        line[x] = load_words(tile.sums.data + (y * span + x) * tile.sums.stride + column);
      }
      if (tile.row_excesses != nullptr) {
        const auto [excesses, stride] = tile.column_excesses;
#pragma GCC unroll 6
        for (int x = 0; x < span; ++x) {
          const int i = y * span + x;
          line[x] -= splat_word(tile.row_excesses[i]) + load_words(excesses + i * stride + column);
        }
      }
      transform_back<Side>(line, across[y]);
    }
    for (int x = 0; x < Side; ++x) {
      Words line[span];
      Words pixels[Side];
#pragma GCC unroll 6
      for (int y = 0; y < span; ++y) {
        line[y] = across[y][x];
      }
      transform_back<Side>(line, pixels);
#pragma GCC unroll 4
      for (int y = 0; y < Side; ++y) {
        hn::StoreU(unscale<Side>(pixels[y]), WordTag(),
                   tile.pixels.data + y * tile.lower_row + x * tile.pixels.stride + column);
      }
    }
  }
}

HWY_FLATTEN void transform_sums(const SumTile& tile) {
  tile.side == 2 ? transform_sums_of<2>(tile) : transform_sums_of<4>(tile);
}

QuantizedWinogradKernels table() {
  return {transform_quants, transform_sums};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::QuantizedWinogradKernels tenon::cpu::quantized_winograd_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
