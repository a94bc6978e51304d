#include "ops/quantized/block_formats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/numeric/half.h"
#include "base/numeric/narrow_float.h"
#include "ops/quantized/codebooks.h"

namespace tenon {
namespace {

using Block = PackedBlock;

float times(float scale, int quant) {
  return scale * static_cast<float>(quant);
}

/// A float16 times two small values is exact in float32, so only the sum rounds.
float affine(float scale, int quant, float offset) {
  return times(scale, quant) + offset;
}

int five_bits(Block block, int offset, int i) {
  return block.plane(offset + 4, 4, 16, i) | block.field(offset, 1, i) << 4;
}

float q8_k(Block block, int i) {
  float scale = 0;
  std::memcpy(&scale, block.bytes, sizeof scale);
  return times(scale, block.signed_byte(4 + i));
}

float q2_k(Block block, int i) {
  const float scale = times(block.half(80), block.field(i / 16, 4, 0));
  const float minimum = times(block.half(82), block.field(i / 16, 4, 1));
  return affine(scale, block.plane(16, 2, 32, i), -minimum);
}

float q3_k(Block block, int i) {
  const int step = block.plane(96, 4, 8, i / 16) | block.plane(104, 2, 4, i / 16) << 4;
  const int quant = block.plane(32, 2, 32, i) | block.plane(0, 1, 32, i) << 2;
  return times(times(block.half(108), step - 32), quant - 4);
}

/// Q4_K and Q5_K have a 6-bit scale and a 6-bit minimum for each 32 elements.
float with_six_bit_scales(Block block, int i, int quant) {
  const int group = i / 32;
  const auto six_bits = [&](int which) {
    const int byte = block.bytes[4 + 4 * which + group % 4];
    return group < 4 ? byte & 63 : block.field(8 + group, 4, which) | (byte >> 6) << 4;
  };
  return affine(times(block.half(0), six_bits(0)), quant, -times(block.half(2), six_bits(1)));
}

float q5_k(Block block, int i) {
  return with_six_bit_scales(block, i, block.plane(48, 4, 32, i) | block.plane(16, 1, 32, i) << 4);
}

float q6_k(Block block, int i) {
  const int quant = block.plane(0, 4, 64, i) | block.plane(128, 2, 32, i) << 4;
  return times(times(block.half(208), block.signed_byte(192 + i / 16)), quant - 32);
}

float negate_if(int bit, float value) {
  return (bit & 1) != 0 ? -value : value;
}

/// Of each eight signs, seven are stored, and the last makes the number of minuses even.
float with_seven_signs(int signs, int i, float value) {
  return negate_if(i % 8 < 7 ? signs >> i % 8 : std::popcount(static_cast<unsigned>(signs)), value);
}

/// The scale that a 4-bit step gives in the IQ2 and IQ3_XXS layouts.
float half_step(Block block, int step, float unit) {
  return block.half(0) * (0.5F + static_cast<float>(step)) * unit;
}

float iq2_xxs(Block block, int i) {
  const int group = 2 + 8 * (i / 32);
  const int row = block.bytes[group + i / 8 % 4];
  const float scale = half_step(block, block.field(group + 4, 4, 7), 0.25F);
  return with_seven_signs(block.field(group + 4, 7, i / 8 % 4), i,
                          times(scale, iq2_xxs_codebook.at(row, i)));
}

float iq2_xs(Block block, int i) {
  const int word = block.field(2, 16, i / 8);
  const float scale = half_step(block, block.field(66, 4, i / 16), 0.25F);
  return with_seven_signs(word >> 9, i, times(scale, iq2_xs_codebook.at(word & 511, i)));
}

float iq2_s(Block block, int i) {
  const int row = block.bytes[2 + i / 8] | block.field(66, 2, i / 8) << 8;
  const float scale = half_step(block, block.field(74, 4, i / 16), 0.25F);
  return negate_if(block.field(34, 1, i), times(scale, iq2_s_codebook.at(row, i)));
}

float iq3_xxs(Block block, int i) {
  const int group = 66 + 4 * (i / 32);
  const float scale = half_step(block, block.field(group, 4, 7), 0.5F);
  return with_seven_signs(block.field(group, 7, i / 8 % 4), i,
                          times(scale, iq3_xxs_codebook.at(block.bytes[2 + i / 4], i)));
}

float iq3_s(Block block, int i) {
  const int row = block.bytes[2 + i / 4] | block.field(66, 1, i / 4) << 8;
  const float scale = times(block.half(0), 1 + 2 * block.field(106, 4, i / 32));
  return negate_if(block.field(74, 1, i), times(scale, iq3_s_codebook.at(row, i)));
}

float shifted_trit(float scale, int step, int row, int i, int is_lowered) {
  const auto trit = static_cast<float>(iq1_codebook.at(row, i));
  return times(scale, 2 * step + 1) * (trit + negate_if(is_lowered, 0.125F));
}

float iq1_s(Block block, int i) {
  const int group = 34 + 2 * (i / 32);
  const int row = block.bytes[2 + i / 8] | block.field(group, 3, i / 8 % 4) << 8;
  return shifted_trit(block.half(0), block.field(group, 3, 4), row, i, block.field(group, 1, 15));
}

float iq1_m(Block block, int i) {
  // The block's scale is spread over the top nibbles of four words.
  int scale_bits = 0;
  for (int word = 0; word < 4; ++word) {
    scale_bits |= block.field(48 + 2 * word, 4, 3) << 4 * word;
  }
  const float scale = from_float16(scale_bits);
  const int high = block.field(32, 4, i / 8);
  const int step = block.field(48 + 2 * (i / 64), 3, i / 16 % 4);
  return shifted_trit(scale, step, block.bytes[i / 8] | (high & 7) << 8, i, high >> 3);
}

constexpr std::array iq4_levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

float iq4_xs(Block block, int i) {
  const int step = block.field(4, 4, i / 32) | block.field(2, 2, i / 32) << 4;
  return times(times(block.half(0), step - 32), iq4_levels[block.plane(8, 4, 16, i)]);
}

/// A byte is a fraction of 256, and its digits in base 3 are the trits. The 256 elements lie in
/// three stretches, of 32, 16 and 4 bytes.
float tq1_0(Block block, int i) {
  int width = 32;
  int offset = 0;
  if (i >= 160) {
    width = i < 240 ? 16 : 4;
    offset = i < 240 ? 32 : 48;
    i -= 5 * offset;
  }
  constexpr std::array powers = {1, 3, 9, 27, 81};
  const int fraction = block.bytes[offset + i % width] * powers[i / width] % 256;
  return times(block.half(52), 3 * fraction / 256 - 1);
}

/// Twice a float4e2m1, with no negative zero.
float doubled_float4(int quant) {
  return quant == 8 ? 0 : 2 * narrow_float_values(ElementType::float4e2m1)[quant];
}

float mxfp4(Block block, int i) {
  return std::ldexp(1.0F, block.bytes[0] - 128) * doubled_float4(block.plane(1, 4, 16, i));
}

/// The scale is a float8e4m3fn without its sign, in which 0x7f is zero and 0xff is 480.
float nvfp4(Block block, int i) {
  const int byte = block.bytes[i / 16];
  float scale = narrow_float_values(ElementType::float8e4m3fn)[byte & 0x7f];
  if (std::isnan(scale)) {
    scale = byte == 0xff ? 480 : 0;
  }
  return scale / 2 * doubled_float4(block.plane(4, 4, 8, i));
}

float float_of(std::uint32_t high_half, std::uint32_t low_half) {
  return std::bit_cast<float>(high_half << 16 | low_half);
}

constexpr auto formats = std::to_array<BlockFormat>({
    {"f32", 1, 4, [](Block b, int) { return float_of(b.field(0, 16, 1), b.field(0, 16)); }},
    {"bf16", 1, 2, [](Block b, int) { return float_of(b.field(0, 16), 0); }},
    {"f16", 1, 2, [](Block b, int) { return b.half(0); }},
    {"q4_0", 32, 18, [](Block b, int i) { return times(b.half(0), b.plane(2, 4, 16, i) - 8); }},
    {"q4_1", 32, 20,
     [](Block b, int i) { return affine(b.half(0), b.plane(4, 4, 16, i), b.half(2)); }},
    {"q5_0", 32, 22, [](Block b, int i) { return times(b.half(0), five_bits(b, 2, i) - 16); }},
    {"q5_1", 32, 24,
     [](Block b, int i) { return affine(b.half(0), five_bits(b, 4, i), b.half(2)); }},
    {"q8_0", 32, 34, [](Block b, int i) { return times(b.half(0), b.signed_byte(2 + i)); }},
    {"q8_1", 32, 36, [](Block b, int i) { return times(b.half(0), b.signed_byte(4 + i)); }},
    {"q2_k", 256, 84, q2_k},
    {"q3_k", 256, 110, q3_k},
    {"q4_k", 256, 144,
     [](Block b, int i) { return with_six_bit_scales(b, i, b.plane(16, 4, 32, i)); }},
    {"q5_k", 256, 176, q5_k},
    {"q6_k", 256, 210, q6_k},
    {"q8_k", 256, 292, q8_k},
    {"iq2_xxs", 256, 66, iq2_xxs},
    {"iq2_xs", 256, 74, iq2_xs},
    {"iq2_s", 256, 82, iq2_s},
    {"iq3_xxs", 256, 98, iq3_xxs},
    {"iq3_s", 256, 110, iq3_s},
    {"iq1_s", 256, 50, iq1_s},
    {"iq1_m", 256, 56, iq1_m},
    {"iq4_nl", 32, 18,
     [](Block b, int i) { return times(b.half(0), iq4_levels[b.plane(2, 4, 16, i)]); }},
    {"iq4_xs", 256, 136, iq4_xs},
    {"tq1_0", 256, 54, tq1_0},
    {"tq2_0", 256, 66, [](Block b, int i) { return times(b.half(64), b.plane(0, 2, 32, i) - 1); }},
    {"mxfp4", 32, 17, mxfp4},
    {"nvfp4", 64, 36, nvfp4},
    {"q1_0", 128, 18, [](Block b, int i) { return negate_if(b.field(2, 1, i), -b.half(0)); }},
    {"q2_0", 64, 18, [](Block b, int i) { return times(b.half(0), b.field(2, 2, i) - 1); }},
});

}  // namespace

int PackedBlock::field(int offset, int bits, int index) const {
  const int first = index * bits;
  int gathered = 0;
  for (int byte = (first + bits - 1) / 8; byte >= first / 8; --byte) {
    gathered = gathered << 8 | bytes[offset + byte];
  }
  return gathered >> first % 8 & ((1 << bits) - 1);
}

int PackedBlock::plane(int offset, int bits, int width, int index) const {
  const int runs = 8 / bits;
  const int run = index / width;
  return field(offset + run / runs * width + index % width, bits, run % runs);
}

float PackedBlock::half(int offset) const {
  return from_float16(field(offset, 16));
}

const BlockFormat* find_block_format(std::string_view name) {
  constexpr std::string_view prefix = "gguf:";
  if (!name.starts_with(prefix)) {
    return nullptr;
  }
  const auto found = std::ranges::find(formats, name.substr(prefix.size()), &BlockFormat::name);
  return found == formats.end() ? nullptr : &*found;
}

}  // namespace tenon
