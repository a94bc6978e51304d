#include "graph/dim.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace tenon {
namespace {

Dim symbol(size_t axis, const char* name = "") {
  return Dim::of_input({0, axis}, name);
}

TEST(Dim, EqualExpressionsHaveOneForm) {
  const Dim a = symbol(0);
  const Dim b = symbol(1);
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(floor_div(a * b * 768, b * a * 64), 12);
  EXPECT_EQ(broadcast(broadcast(a, b), a), broadcast(b, a));
  EXPECT_EQ(min(a, a + 1), a);
}

TEST(Dim, NamesProveNothing) {
  EXPECT_NE(symbol(0, "length"), symbol(1, "length"));
  EXPECT_NE(Dim::unknown_size(), Dim::unknown_size());
  EXPECT_EQ((symbol(0, "batch") * 2 + 1).to_string(), "2*batch+1");
}

Dim apply(unsigned operation, const Dim& left, const Dim& right) {
  switch (operation % 7) {
    case 0:
      return left + right;
    case 1:
      return left - right;
    case 2:
      return left * min(right, 3);
    case 3:
      return floor_div(left, max(right, 0) + 1);
    case 4:
      return min(left, right);
    case 5:
      return max(left, right);
    default:
      return unless_zero(left, right);
  }
}

TEST(Dim, RandomExpressionsEvaluateAsTheirNumbersDo) {
  std::mt19937 random(1);
  int evaluated = 0;
  for (int round = 0; round < 3000; ++round) {
    const std::array<int64_t, 2> sizes = {static_cast<int64_t>(random() % 9),
                                          static_cast<int64_t>(random() % 9)};
    Dims symbolic = {symbol(0), symbol(1), 2, -3};
    Dims numeric = {sizes[0], sizes[1], 2, -3};
    for (int step = 0; step < 6; ++step) {
      const unsigned operation = random();
      const size_t left = random() % symbolic.size();
      const size_t right = random() % symbolic.size();
      symbolic.push_back(apply(operation, symbolic[left], symbolic[right]));
      numeric.push_back(apply(operation, numeric[left], numeric[right]));
    }
    const int64_t expected = numeric.back().value();
    ASSERT_TRUE(expected >= 0 || !symbolic.back().is_nonnegative());
    if (std::set<size_t> inputs; symbolic.back().collect_inputs(inputs)) {
      ASSERT_EQ(symbolic.back().evaluate([&](InputAxis source) { return sizes[source.axis]; }),
                expected);
      ++evaluated;
    }
  }
  EXPECT_GT(evaluated, 2900);
}

TEST(Dim, DeepExpressionsStaySmall) {
  Dim size = symbol(0);
  for (int step = 0; step < 1000; ++step) {
    size = floor_div(size + 1, 2) + min(size, symbol(1));
  }
  EXPECT_LT(size.key().size(), 2000);
}

}  // namespace
}  // namespace tenon
