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

HWY_INLINE void transform_line(Halves& first, Halves& second, Halves& third, Halves& fourth) {
  const Halves difference = third - second;
  first = third - first;
  fourth = fourth - second;
  second = third + second;
  third = difference;
}

HWY_FLATTEN void transform_quants(const QuantizedTile& given) {
  const QuantizedTile tile = given;
  const hn::Rebind<std::uint8_t, HalfTag> bytes;
  const auto zero = hn::Set(HalfTag(), static_cast<std::int16_t>(tile.zero));
  for (int64_t channel = 0; channel < tile.channels; channel += hn::MaxLanes(HalfTag())) {
    Halves square[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      const auto quants =
          hn::Xor(hn::LoadU(bytes, tile.pixels[i] + channel), hn::Set(bytes, tile.flip));
      square[i] = hn::PromoteTo(HalfTag(), quants) - zero;
      if (i % 4 == 3) {
        transform_line(square[i - 3], square[i - 2], square[i - 1], square[i]);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      if (i < 4) {
        transform_line(square[i], square[i + 4], square[i + 8], square[i + 12]);
      }
      hn::StoreU(
          square[i], HalfTag(),
          reinterpret_cast<std::int16_t*>(tile.packed.data + i * tile.packed.stride) + channel);
    }
  }
  for (int i = 0; i < 16; ++i) {
    tile.excesses[i] = crossed_sum(tile.packed.data + i * tile.packed.stride, tile.channels / 2);
  }
}

HWY_FLATTEN void transform_sums(const SumTile& given) {
  const SumTile tile = given;
  for (int64_t column = 0; column < tile.columns; column += lanes) {
    Words lines[4][2];
#pragma GCC unroll 4
    for (int y = 0; y < 4; ++y) {
      Words line[4];
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        const int i = 4 * y + x;
        line[x] = load_words(tile.sums.data + i * tile.sums.stride + column) -
                  splat_word(tile.row_excesses[i]) -
                  load_words(tile.column_excesses.data + i * tile.column_excesses.stride + column);
      }
      lines[y][0] = line[0] + line[1] + line[2];
      lines[y][1] = line[1] - line[2] + line[3];
    }
#pragma GCC unroll 2
    for (int x = 0; x < 2; ++x) {
      // The filters were scaled by 4 to keep them whole.
      std::int32_t* upper = tile.pixels.data + x * tile.pixels.stride + column;
      hn::StoreU(hn::ShiftRight<2>(lines[0][x] + lines[1][x] + lines[2][x]), WordTag(), upper);
      hn::StoreU(hn::ShiftRight<2>(lines[1][x] - lines[2][x] + lines[3][x]), WordTag(),
                 upper + tile.lower_row);
    }
  }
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
