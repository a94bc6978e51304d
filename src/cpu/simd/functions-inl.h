// Transcendental functions of float32 vectors. The polynomials are weighted minimax fits, with the
// highest power first.

#if defined(TENON_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_FUNCTIONS_INL
#undef TENON_FUNCTIONS_INL
#else
#define TENON_FUNCTIONS_INL
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "base/numeric/trigonometry.h"
#include "cpu/simd/attention_kernels.h"
#include "cpu/simd/vectors-inl.h"
#include "primitives/program.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

template <typename... Rest>
HWY_INLINE Vector polynomial(Vector x, float leading, Rest... rest) {
  Vector result = splat(leading);
  ((result = hn::MulAdd(result, x, splat(rest))), ...);
  return result;
}

/// Adding this to a small float rounds it to an integer, and leaves that integer, plus float32's
/// exponent bias, in the low bits.
constexpr float rounder = 12582912.0F + 127;

/// 2^n, given n + rounder, for n from -126 to 127. For n = -127 it is 0.
HWY_INLINE Vector power_of_two(Vector shifted) {
  const hn::RebindToSigned<Tag> integers;
  return hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(integers, shifted)));
}

/// x - n ln 2.
HWY_INLINE Vector remainder_of(Vector x, Vector n) {
  // ln 2 in two parts; the first has so few bits that its product with n is exact.
  return hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
}

/// e^(x - n ln 2), where n is the integer nearest to x / ln 2.
HWY_INLINE Vector exp_of_remainder(Vector x, Vector n) {
  return polynomial(remainder_of(x, n), 0.00138145674F, 0.008368738F, 0.041668389F, 0.166665211F,
                    0.49999994F, 1.0F, 1.0F);
}

HWY_INLINE Vector exp(Vector x) {
  x = clamp(x, splat(-105), splat(89));
  const Vector n =
      hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(rounder)) - splat(rounder);
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_scalef_ps(exp_of_remainder(x, n).raw, n.raw)};
#else
  // 2^n in two factors, so that overflow and subnormal results come out right.
  const Vector first = hn::MulAdd(n, splat(0.5F), splat(rounder));
  const Vector second = n - (first - splat(rounder)) + splat(rounder);
  return exp_of_remainder(x, n) * power_of_two(first) * power_of_two(second);
#endif
}

/// 2^Bits * e^x, where that is a normal number or too large.
template <int Bits>
HWY_INLINE Vector scaled_exp(Vector x) {
  const Vector log2e = splat(std::numbers::log2e_v<float>);
#if HWY_TARGET == HWY_AVX3
  // Two registers hold 2^(i / 32), which leaves so little that a parabola will do.
  HWY_ALIGN static constexpr float powers[32] = {
      1.0F,       1.0218972F, 1.0442737F, 1.0671405F, 1.0905077F, 1.1143868F, 1.1387886F,
      1.1637249F, 1.1892071F, 1.2152474F, 1.2418578F, 1.269051F,  1.2968396F, 1.3252367F,
      1.3542556F, 1.38391F,   1.4142135F, 1.4451808F, 1.4768262F, 1.5091645F, 1.5422108F,
      1.5759809F, 1.6104903F, 1.6457555F, 1.6817929F, 1.7186193F, 1.7562522F, 1.7947091F,
      1.8340081F, 1.8741677F, 1.9152066F, 1.9571441F};
  constexpr float offset = 0x1.8p18F;
  const Vector shifted = hn::MulAdd(x, log2e, splat(offset + Bits));
  const Vector rest = remainder_of(x, shifted - splat(offset + Bits));
  const Vector power{_mm512_permutex2var_ps(load(powers).raw, _mm512_castps_si512(shifted.raw),
                                            load(powers + lanes).raw)};
  const Vector near = hn::MulAdd(power * rest, polynomial(rest, 0.5F, 1.0000147F), power);
  return Vector{_mm512_scalef_ps(near.raw, (shifted - splat(offset)).raw)};
#else
  const Vector shifted = hn::MulAdd(x, log2e, splat(rounder + Bits));
  return exp_of_remainder(x, shifted - splat(rounder + Bits)) * power_of_two(shifted);
#endif
}

/// top_weight * e^x, for x <= 0. It is 0 only where float32 would round e^x to 0.
HWY_INLINE Vector softmax_weight(Vector x) {
  return hn::IfThenZeroElse(hn::Lt(x, splat(-104)), scaled_exp<top_weight_bits>(x));
}

HWY_INLINE Vector expm1(Vector x) {
  // Near 0 the subtraction would cancel, and Taylor's series is short.
  const Vector near = x * polynomial(x, 1 / 40320.0F, 1 / 5040.0F, 1 / 720.0F, 1 / 120.0F,
                                     1 / 24.0F, 1 / 6.0F, 0.5F, 1.0F);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), near, exp(x) - splat(1));
}

HWY_INLINE Vector log(Vector x) {
  using Limits = std::numeric_limits<float>;
  const hn::RebindToSigned<Tag> integers;
  const auto is_tiny = hn::Lt(x, splat(Limits::min()));
  const auto bits =
      hn::BitCast(integers, hn::IfThenElse(is_tiny, hn::Abs(x) * splat(0x1p24F), hn::Abs(x)));
  // x = 2^n (1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2).
  const auto root_half = hn::BitCast(integers, splat(std::numbers::sqrt2_v<float> / 2));
  const auto above = bits - root_half;
  const auto mantissa = hn::And(above, hn::Set(integers, 0x7fffff)) + root_half;
  const Vector f = hn::BitCast(Tag(), mantissa) - splat(1);
  const Vector n =
      hn::ConvertTo(Tag(), hn::ShiftRight<23>(above)) - hn::IfThenElseZero(is_tiny, splat(24));
  // log(1 + f) is 2 atanh(s), and its series starts with 2s, which is f - sf.
  const Vector s = f / (f + splat(2));
  const Vector rest = s * s * polynomial(s * s, 2 / 9.0F, 2 / 7.0F, 2 / 5.0F, 2 / 3.0F);
  const Vector small = hn::MulAdd(n, splat(-2.12194440e-4F), s * (rest - f));
  Vector result = hn::MulAdd(n, splat(0.693359375F), f + small);
  result = hn::IfThenElse(hn::Lt(x, splat(Limits::infinity())), result, x);
  result = hn::IfThenElse(hn::Lt(x, splat(0)), splat(Limits::quiet_NaN()), result);
  return hn::IfThenElse(hn::Eq(x, splat(0)), splat(-Limits::infinity()), result);
}

HWY_INLINE Vector log1p(Vector x) {
  // What rounding 1 + x lost is put back, to first order.
  const Vector sum = x + splat(1);
  const auto matters = hn::And(hn::Gt(sum, splat(0)), hn::Lt(sum, splat(0x1p24F)));
  const Vector lost = hn::IfThenElseZero(matters, (x - (sum - splat(1))) / sum);
  return hn::IfThenElse(hn::Eq(sum, splat(1)), x, log(sum) + lost);
}

/// sin(x + Quarters * pi / 2), for |x| up to 8192.
template <int Quarters>
HWY_INLINE Vector sine_of_small(Vector x) {
  const hn::RebindToSigned<Tag> integers;
  const Vector shifted = hn::MulAdd(x, splat(2 * std::numbers::inv_pi_v<float>), splat(0x1.8p23F));
  const Vector n = shifted - splat(0x1.8p23F);
  // pi / 2 in four parts; the first three have so few bits that their products with n are exact.
  Vector rest = x;
  for (const float part : {0x1.92p0F, 0x1.fb4p-12F, 0x1.444p-24F, 2.56334407e-12F}) {
    rest = hn::MulAdd(n, splat(-part), rest);
  }
  const Vector square = rest * rest;
  const Vector sine =
      rest * polynomial(square, 1 / 362880.0F, -1 / 5040.0F, 1 / 120.0F, -1 / 6.0F, 1.0F);
  const Vector cosine =
      polynomial(square, -1 / 3628800.0F, 1 / 40320.0F, -1 / 720.0F, 1 / 24.0F, -0.5F, 1.0F);
  // The quadrant's low bit swaps the two, and its high bit turns the sign.
  const auto quadrant = hn::BitCast(integers, shifted) + hn::Set(integers, Quarters);
  const auto swaps = hn::RebindMask(Tag(), hn::TestBit(quadrant, hn::Set(integers, 1)));
  const auto sign = hn::ShiftLeft<30>(hn::And(quadrant, hn::Set(integers, 2)));
  return hn::Xor(hn::IfThenElse(swaps, cosine, sine), hn::BitCast(Tag(), sign));
}

/// The same for any x. The rare large ones are taken one by one.
template <int Quarters>
HWY_INLINE Vector sine(Vector x) {
  const auto is_large = hn::Gt(hn::Abs(x), splat(8192));
  const Vector small = sine_of_small<Quarters>(x);
  if (hn::AllFalse(Tag(), is_large)) {
    return small;
  }
  HWY_ALIGN float by_lane[lanes];
  store(x, by_lane);
  for (float& value : by_lane) {
    value = static_cast<float>(Quarters == 0 ? sine_of(value) : cosine_of(value));
  }
  return hn::IfThenElse(is_large, load(by_lane), small);
}

/// The angle of the point (x, y), where neither is negative.
HWY_INLINE Vector angle(Vector y, Vector x) {
  const auto is_steep = hn::Gt(y, x);
  const Vector slope = hn::IfThenElse(is_steep, x, y) / hn::IfThenElse(is_steep, y, x);
  const Vector square = slope * slope;
  const Vector series =
      polynomial(square, 0.00292064253F, -0.0163677299F, 0.0432115406F, -0.0755218738F,
                 0.106659922F, -0.142110522F, 0.199937725F, -0.333331527F);
  const Vector flat = hn::MulAdd(series * square, slope, slope);
  return hn::IfThenElse(is_steep, splat(std::numbers::pi_v<float> / 2) - flat, flat);
}

HWY_INLINE Vector atan(Vector x) {
  return hn::CopySign(angle(hn::Abs(x), splat(1)), x);
}

/// sqrt(1 - x^2), in the form that keeps its digits near 1.
HWY_INLINE Vector other_leg(Vector x) {
  return hn::Sqrt((splat(1) - x) * (splat(1) + x));
}

HWY_INLINE Vector asin(Vector x) {
  return hn::CopySign(angle(hn::Abs(x), other_leg(x)), x);
}

HWY_INLINE Vector acos(Vector x) {
  const Vector acute = angle(other_leg(x), hn::Abs(x));
  return hn::IfThenElse(hn::Lt(x, splat(0)), splat(std::numbers::pi_v<float>) - acute, acute);
}

/// sinh, or else cosh.
HWY_INLINE Vector hyperbolic(Vector x, bool is_odd) {
  const Vector size = hn::Abs(x);
  // A power that would overflow before it is halved is taken as the square of its root.
  const auto is_large = hn::Gt(size, splat(80));
  const Vector less_one = expm1(hn::IfThenElse(is_large, size * splat(0.5F), size));
  const Vector power = less_one + splat(1);
  const Vector twice = is_odd ? less_one + less_one / power : power + splat(1) / power;
  const Vector result = hn::IfThenElse(is_large, power * splat(0.5F) * power, twice * splat(0.5F));
  return is_odd ? hn::CopySign(result, x) : result;
}

/// asinh, acosh or atanh. Each is a log1p, whose argument keeps its digits near 0.
HWY_INLINE Vector inverse_hyperbolic(Opcode opcode, Vector x) {
  const Vector one = splat(1);
  const Vector size = hn::Abs(x);
  const bool is_atanh = opcode == Opcode::atanh;
  const Vector excess = is_atanh ? (size + size) / (one - size)
                        : opcode == Opcode::asinh
                            ? size + x * x / (one + hn::Sqrt(hn::MulAdd(x, x, one)))
                            : (x - one) + hn::Sqrt(x - one) * hn::Sqrt(x + one);
  // Far out, asinh and acosh are log(2x).
  const auto is_large = hn::Gt(is_atanh ? one : opcode == Opcode::asinh ? size : x, splat(0x1p30F));
  const Vector result = log1p(hn::IfThenElse(is_large, size, excess)) +
                        hn::IfThenElseZero(is_large, splat(std::numbers::ln2_v<float>));
  return hn::CopySign(is_atanh ? result * splat(0.5F) : result, x);
}

HWY_INLINE Vector sigmoid(Vector x) {
  // Both sides of 1 / (1 + e^-x) are scaled down, so that the power overflows only where the
  // result is 0. The least power is lost beside the 1.
  constexpr int bits = 32;
  const Vector one = splat(1.0F / static_cast<float>(std::int64_t{1} << bits));
  return one / (scaled_exp<-bits>(clamp(hn::Neg(x), splat(-60), splat(111))) + one);
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector square = x * x;
  const Vector series = polynomial(square, -0.00628242688F, 0.0210777279F, -0.0538538508F,
                                   0.133326009F, -0.333333194F);
  const Vector decay = softmax_weight(size * splat(-2));
  const Vector far = (splat(top_weight) - decay) / (splat(top_weight) + decay);
  const Vector near = hn::MulAdd(series * square, size, size);
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(0.55F)), near, far), x);
}

/// The chance that a standard normal variable exceeds `size`, which is not negative. The error is
/// about 1e-7; past 6, where the chance is under 1e-9, it gives 0.
HWY_INLINE Vector normal_tail(Vector size) {
  const Vector log2 = polynomial(size, 1.43576983e-07F, -3.62014225e-06F, 3.58983125e-05F,
                                 -0.000148763153F, -0.000252400001F, 0.00723266928F, -0.0526207164F,
                                 -0.459165394F, -1.15111065F, -0.999999881F);
  const Vector shifted = log2 + splat(rounder);
  const Vector fraction = log2 - (shifted - splat(rounder));
  const Vector mantissa = polynomial(fraction, 0.00132647355F, 0.00967151765F, 0.0555073395F,
                                     0.240222424F, 0.693147004F, 1.0F);
  return hn::IfThenZeroElse(hn::Gt(size, splat(6)), mantissa * power_of_two(shifted));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = size * polynomial(x * x, -0.000676105323F, 0.00511597609F, -0.0268354323F,
                                        0.112833932F, -0.3761262F, 1.12837911F);
  const Vector tail = normal_tail(size * splat(std::numbers::sqrt2_v<float>));
  const Vector far = hn::MulAdd(tail, splat(-2), splat(1));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(0.75F)), near, far), x);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(hn::Lt(x, splat(0)), tail, splat(1) - tail);
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  // (1 + tanh(y)) / 2 is sigmoid(2y), and the factor is 2 sqrt(2 / pi).
  constexpr float factor = 1.59576912F;
  return x * sigmoid(x * hn::MulAdd(x * x, splat(0.044715F * factor), splat(factor)));
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
