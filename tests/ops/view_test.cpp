#include <gtest/gtest.h>

#include "ops/framework/recorder.h"

namespace tenon {
namespace {

constexpr ElementType float32 = ElementType::float32;

TEST(View, SplittingAndJoiningHeadsCopiesNothing) {
  Recorder recorder;
  const View hidden = recorder.allocate(float32, {2, 5, 12});
  const View heads = permute(recorder.reshape(hidden, {2, 5, 3, 4}), {0, 2, 1, 3});
  EXPECT_EQ(heads.strides, (Shape{60, 4, 12, 1}));
  EXPECT_EQ(recorder.reshape(permute(heads, {0, 2, 1, 3}), {2, 5, 12}), hidden);
  EXPECT_TRUE(recorder.operations().empty());
}

TEST(View, ReshapeAcrossAGapCopiesOnceForAllReaders) {
  Recorder recorder;
  const View half = slice(recorder.allocate(float32, {4, 8}), 1, 4, 4);
  EXPECT_EQ(recorder.reshape(half, {2, 2, 2, 2}).strides, (Shape{16, 8, 2, 1}));
  EXPECT_EQ(recorder.reshape(half, {16}).buffer, recorder.reshape(half, {2, 8}).buffer);
  ASSERT_EQ(recorder.operations().size(), 1);
  EXPECT_EQ(recorder.operations()[0].operation.inputs[0].alignment, 16);
}

TEST(View, ElementwiseKeepsAnImageChannelsLast) {
  Recorder recorder;
  const View image = recorder.allocate(float32, {2, 3, 4, 5}, channels_last_order(4));
  const View bias = recorder.allocate(float32, {3, 1, 1});
  Program program;
  const Term first = load_input(program, 0, float32);
  const auto sum = std::make_shared<const Program>(finish(first + load_input(program, 1, float32)));
  EXPECT_EQ(recorder.compute(sum, {bias, image}, image.shape).strides, image.strides);
  EXPECT_EQ(recorder.operations()[0].operation.output().shape, (Shape{40, 3}));
}

}  // namespace
}  // namespace tenon
