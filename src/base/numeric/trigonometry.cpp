#include "base/numeric/trigonometry.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace tenon {
namespace {

#ifdef __MINGW32__
constexpr bool library_reduces = false;
#else
constexpr bool library_reduces = true;
#endif

/// 2 / pi in binary, with the point after the first word.
constexpr std::array<std::uint64_t, 20> two_over_pi = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

/// The 64 bits of that from a position on.
__uint128_t word_at(int position) {
  const __uint128_t pair =
      __uint128_t{two_over_pi[position / 64]} << 64 | two_over_pi[position / 64 + 1];
  return pair << (position % 64) >> 64;
}

double sine_in_quarter(int quarters, double rest) {
  const double value = quarters % 2 == 0 ? std::sin(rest) : std::cos(rest);
  return quarters % 4 < 2 ? value : -value;
}

}  // namespace

ReducedAngle reduce_angle(double angle) {
  if (!std::isfinite(angle) || std::abs(angle) < 1) {
    return {0, angle};
  }
  const int exponent = std::ilogb(angle) - 52;
  const auto digits = static_cast<std::uint64_t>(std::ldexp(std::abs(angle), -exponent));
  // The bits before this one would only add whole turns.
  const int first = exponent + 62;
  // In quarters, with two bits before the point. Whole turns overflow.
  __uint128_t turn = (digits * word_at(first) << 64) + digits * word_at(first + 64) +
                     (digits * word_at(first + 128) >> 64);
  if (angle < 0) {
    turn = -turn;
  }
  const auto nearest = static_cast<int>((turn + (__uint128_t{1} << 125)) >> 126);
  const auto beyond = static_cast<double>(static_cast<__int128_t>(turn << 2));
  return {nearest, std::ldexp(beyond, -129) * std::numbers::pi};
}

double sine_of(double angle) {
  if (library_reduces) {
    return std::sin(angle);
  }
  const auto [quarters, rest] = reduce_angle(angle);
  return sine_in_quarter(quarters, rest);
}

double cosine_of(double angle) {
  if (library_reduces) {
    return std::cos(angle);
  }
  const auto [quarters, rest] = reduce_angle(angle);
  return sine_in_quarter(quarters + 1, rest);
}

double tangent_of(double angle) {
  return library_reduces ? std::tan(angle) : sine_of(angle) / cosine_of(angle);
}

}  // namespace tenon
