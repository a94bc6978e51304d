// The whole attention contract on the reference kernels. No operator asks for all of it at once.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "primitives/reference.h"

namespace tenon {
namespace {

using Numbers = std::vector<double>;

/// Four query heads over two KV heads, with a window, a softcap, a row length and dropout.
class WholeAttention : public testing::Test {
 protected:
  WholeAttention() {
    for (size_t input = 0; input < operands.size(); ++input) {
      layouts[input] = Layout::row_major(ElementType::float64, shapes[input]);
      for (int64_t index = 0; index < layouts[input].size(); ++index) {
        operands[input].push_back(std::sin(static_cast<double>(index * index + 7 * input)));
      }
    }
    for (std::uint32_t index = 0; index < keys.size(); ++index) {
      keys[index] = (index + 1) * 0x9e3779b9;
    }
    layouts[Attention::key_lengths] = Layout::row_major(ElementType::int32, {1});
    layouts[Attention::row_keys] = Layout::row_major(ElementType::uint32, {1, 4, 3});
    layouts[Attention::column_keys] = Layout::row_major(ElementType::uint32, {6});
  }

  std::vector<Address> inputs() {
    std::vector<Address> addresses = {
        {operands[0].data()}, {operands[1].data()}, {operands[2].data()}};
    addresses.resize(Attention::input_count);
    addresses[Attention::key_lengths] = {&length};
    addresses[Attention::row_keys] = {keys.data()};
    addresses[Attention::column_keys] = {&keys[12]};
    return addresses;
  }

  /// The sum of the result's squares, halved. Its gradient is the result itself.
  double loss() {
    const std::array<Address, 2> outputs = {{{result.data()}, {log_sums.data()}}};
    reference::run({attention, layouts, {result_layout, sums_layout}},
                   {inputs().data(), outputs.data()});
    return std::inner_product(result.begin(), result.end(), result.begin(), 0.0) / 2;
  }

  Attention attention{.scale = 0.7F,
                      .softcap = 1.5F,
                      .keys_before = 2,
                      .keys_after = 0,
                      .alignment = Attention::Alignment::end,
                      .dropout_ratio = 0.3F};
  std::array<Shape, 3> shapes = {{{1, 4, 3, 5}, {1, 2, 6, 5}, {1, 2, 6, 2}}};
  std::vector<Layout> layouts{Attention::input_count};
  Layout result_layout = Layout::row_major(ElementType::float64, {1, 4, 3, 2});
  Layout sums_layout = Layout::row_major(ElementType::float64, {1, 4, 3});
  std::array<Numbers, 3> operands;
  std::array<std::uint32_t, 18> keys{};
  std::int32_t length = 5;
  Numbers result = Numbers(24);
  Numbers log_sums = Numbers(12);
};

TEST_F(WholeAttention, HasTheGradientsOfFiniteDifferences) {
  ASSERT_GT(loss(), 0);
  Operation operation{AttentionGradient{attention}, layouts, {layouts[0], layouts[1], layouts[2]}};
  operation.inputs.insert(operation.inputs.end(), {result_layout, sums_layout, result_layout});
  std::vector<Address> given = inputs();
  given.insert(given.end(), {{result.data()}, {log_sums.data()}, {result.data()}});
  std::array<Numbers, 3> gradients = operands;
  const std::array<Address, 3> outputs = {
      {{gradients[0].data()}, {gradients[1].data()}, {gradients[2].data()}}};
  reference::run(operation, {given.data(), outputs.data()});

  constexpr double step = 1e-6;
  for (size_t input = 0; input < operands.size(); ++input) {
    for (size_t index = 0; index < operands[input].size(); ++index) {
      operands[input][index] += step;
      const double above = loss();
      operands[input][index] -= 2 * step;
      EXPECT_NEAR(gradients[input][index], (above - loss()) / (2 * step), 1e-7)
          << input << " " << index;
      operands[input][index] += step;
    }
  }
}

TEST_F(WholeAttention, IsLeftToTheReferenceByTheTrainingKernels) {
  const Operation operation{attention, layouts, {result_layout, sums_layout}};
  EXPECT_TRUE(is_for_training(operation));
  EXPECT_FALSE(is_plain_training(attention, operation));
}

}  // namespace
}  // namespace tenon
