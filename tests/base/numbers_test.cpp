#include <gtest/gtest.h>

#include <cmath>

#include "base/numeric/half.h"
#include "base/shape.h"
#include "tenon/error.h"

namespace tenon {
namespace {

TEST(Half, KnownValues) {
  EXPECT_EQ(from_float16(0x3c00), 1);
  EXPECT_EQ(from_float16(0x7bff), 65504);
  EXPECT_EQ(from_float16(0x8001), -std::ldexp(1, -24));
  EXPECT_EQ(from_bfloat16(0x4049), 3.140625);
  EXPECT_EQ(to_float16(round_to_odd(65519.9999999)), 0x7bff);
  EXPECT_EQ(to_float16(65520), 0x7c00);
  EXPECT_EQ(to_bfloat16(round_to_odd(-1e300)), 0xff80);
  EXPECT_EQ(to_bfloat16(round_to_odd(-1e-300)), 0x8000);
  EXPECT_TRUE(std::isnan(from_float16(to_float16(round_to_odd(std::nan(""))))));
}

TEST(Half, EveryValueRoundTripsAndEveryTieGoesToEven) {
  for (const auto& [encode, decode] :
       {std::pair(&to_float16, &from_float16), std::pair(&to_bfloat16, &from_bfloat16)}) {
    for (std::uint16_t bits = 0; std::isfinite(decode(bits + 1)); ++bits) {
      const double value = decode(bits);
      const double tie = (value + decode(bits + 1)) / 2;
      ASSERT_EQ(encode(round_to_odd(value)), bits);
      ASSERT_EQ(encode(round_to_odd(tie)), bits + bits % 2);
      // A float64 that went to the nearest float32 first would land on the tie.
      ASSERT_EQ(encode(round_to_odd(std::nextafter(tie, 0))), bits);
      ASSERT_EQ(encode(round_to_odd(std::nextafter(tie, 2 * tie))), bits + 1);
    }
  }
}

TEST(Tensor, HoldsWhatItIsGiven) {
  Tensor tensor = Tensor::from<int>({2, 2}, {1, 2, 3, 4});
  const Tensor shared = tensor;
  const Tensor cloned = tensor.clone();
  tensor.values<int>()[3] = 9;
  EXPECT_EQ(tensor.description(), "int32[2,2]");
  EXPECT_EQ(shared.values<int>()[3], 9);
  EXPECT_EQ(cloned.values<int>()[3], 4);
}

TEST(Tensor, OwnsTheTextOfItsStrings) {
  std::vector<std::string> texts = {"first", "", std::string("a\0b", 3)};
  const Tensor tensor = Tensor::from_strings({3}, texts);
  const Tensor cloned = tensor.clone();
  texts[0][0] = 'F';
  EXPECT_EQ(tensor.strings()[0], "first");
  EXPECT_EQ(cloned.strings()[2], texts[2]);
  EXPECT_NE(cloned.strings()[0].data(), tensor.strings()[0].data());
  EXPECT_EQ(Tensor(ElementType::string, {2}).strings()[1], "");
  EXPECT_THROW(Tensor::from_strings({2}, texts), Error);
  EXPECT_THROW(Tensor::from<int>({1}, {1}).strings(), Error);
}

TEST(Tensor, RejectsWhatDoesNotFit) {
  constexpr int64_t huge = int64_t{1} << 40;
  EXPECT_THROW(Tensor::from<float>({3}, {1, 2}), Error);
  EXPECT_THROW(Tensor::from<float>({1}, {1}).values<int>(), Error);
  EXPECT_THROW(Tensor(ElementType::float32, {-1}), Error);
  EXPECT_THROW(Tensor(ElementType::float32, {huge, huge}), Error);
  EXPECT_THROW(Tensor(ElementType::undefined, {1}), Error);
}

}  // namespace
}  // namespace tenon
