#include <gtest/gtest.h>

#include <cmath>

#include "base/numeric/half.h"
#include "base/shape.h"
#include "tenon/error.h"

namespace tenon {
namespace {

TEST(Half, KnownValues) {
  EXPECT_EQ(decode_half(0x3c00, float16_format), 1);
  EXPECT_EQ(decode_half(0x7bff, float16_format), 65504);
  EXPECT_EQ(decode_half(0x8001, float16_format), -std::ldexp(1, -24));
  EXPECT_EQ(decode_half(0x4049, bfloat16_format), 3.140625);
  EXPECT_EQ(encode_half(65519.9, float16_format), 0x7bff);
  EXPECT_EQ(encode_half(65520, float16_format), 0x7c00);
  EXPECT_EQ(encode_half(-1e300, bfloat16_format), 0xff80);
  EXPECT_TRUE(std::isnan(decode_half(encode_half(std::nan(""), float16_format), float16_format)));
}

TEST(Half, EveryValueRoundTripsAndEveryTieGoesToEven) {
  for (const HalfFormat format : {float16_format, bfloat16_format}) {
    for (std::uint16_t bits = 0; std::isfinite(decode_half(bits + 1, format)); ++bits) {
      const double value = decode_half(bits, format);
      const double tie = (value + decode_half(bits + 1, format)) / 2;
      ASSERT_EQ(encode_half(value, format), bits);
      ASSERT_EQ(encode_half(tie, format), bits + bits % 2);
      ASSERT_EQ(encode_half(std::nextafter(tie, 0), format), bits);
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
