#include "base/numeric/trigonometry.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

namespace tenon {
namespace {

TEST(Trigonometry, AnglesOfEverySize) {
  struct Known {
    double angle;
    int quarters;
    double rest;
    double sine;
    double cosine;
  };
  // By mpmath, with 2,000 bits.
  const std::vector<Known> table = {
      {1, 1, -0.5707963267948967, 0.8414709848078965, 0.5403023058681398},
      {-3, 2, 0.14159265358979323, -0.1411200080598672, -0.9899924966004454},
      {0x1.921fb54442d18p+1, 2, -1.2246467991473532e-16, 1.2246467991473532e-16, -1.0},
      {1e22, 3, 0.5506189342358097, -0.8522008497671888, 0.523214785395139},
      {-3e38, 0, 0.023680673084698095, 0.023678459894696413, 0.9997196259637076},
      {0x1.fffffffffffffp+1023, 2, -0.004961975150787273, 0.004961954789184062,
       -0.9999876894265599},
  };
  for (const Known& known : table) {
    SCOPED_TRACE(known.angle);
    EXPECT_EQ(reduce_angle(known.angle).quarters, known.quarters);
    EXPECT_DOUBLE_EQ(reduce_angle(known.angle).rest, known.rest);
    EXPECT_DOUBLE_EQ(sine_of(known.angle), known.sine);
    EXPECT_DOUBLE_EQ(cosine_of(known.angle), known.cosine);
    EXPECT_DOUBLE_EQ(tangent_of(known.angle), known.sine / known.cosine);
  }
}

TEST(Trigonometry, AnAngleVeryNearAQuarterTurnKeepsItsDigits) {
  const ReducedAngle reduced = reduce_angle(0x1.6ac5b262ca1ffp+849);
  EXPECT_EQ(reduced.quarters, 1);
  EXPECT_DOUBLE_EQ(reduced.rest, 4.687165924254628e-19);
}

TEST(Trigonometry, ZeroKeepsItsSignAndInfinityHasNoSine) {
  EXPECT_TRUE(std::signbit(sine_of(-0.0)));
  EXPECT_TRUE(std::isnan(sine_of(std::numeric_limits<double>::infinity())));
}

}  // namespace
}  // namespace tenon
