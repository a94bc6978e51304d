// The rewrite for mixed precision. The CPU runs the result, in place of a GPU.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "base/numeric/elements.h"
#include "base/numeric/half.h"
#include "base/numeric/round_to_half.h"
#include "ops/framework/builder.h"
#include "passes/optimize.h"
#include "runtime/execute/engine.h"
#include "runtime/session/devices.h"

namespace tenon {
namespace {

using enum ElementType;

constexpr int64_t width = 16;
constexpr float lowest = std::numeric_limits<float>::lowest();

/// Numbers between -scale and scale, with no pattern that matters here.
Tensor waves(const Shape& shape, double scale) {
  std::vector<double> values(element_count(shape));
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = scale * std::sin(static_cast<double>(index * index + 1));
  }
  return make_tensor(float32, shape, values);
}

/// A graph under construction, with the values of its inputs.
struct Sketch {
  Value* input(const Tensor& tensor) {
    arguments.emplace_back(tensor);
    return graph.add_input(Fact::of_shape(tensor.type(), tensor.shape()));
  }
  Value* operator()(std::string_view name, std::vector<Value*> inputs, Attributes attributes = {}) {
    return builder().add(name, std::move(inputs), std::move(attributes));
  }
  Builder builder() { return {graph, graph.nodes().end(), {}}; }
  Value* number(double value) { return builder().scalar(float32, value); }
  Value* layer(Value* x, double scale = 0.25) {
    return (*this)("MatMul", {x, graph.add_constant(waves({width, width}, scale))});
  }
  Value* first_layer() { return layer(input(waves({width, width}, 1))); }

  Graph graph;
  std::vector<Datum> arguments;
};

using Network = Value* (*)(Sketch&);

struct Outcome {
  /// The operators in their order, each with the bits of its result.
  std::string steps;
  std::vector<double> values;
};

Outcome run(Network network, precision::Mixing* mixing) {
  Sketch sketch;
  sketch.graph.add_output(network(sketch));
  optimize(sketch.graph, {}, mixing);
  std::string steps;
  for (const Node& node : sketch.graph.nodes()) {
    const std::string name(node.op->formula != nullptr ? "Map" : node.op->name);
    steps += (steps.empty() ? "" : " ") + name + std::to_string(bits_of(node.output()->fact.type));
  }
  std::vector<const Datum*> arguments;
  arguments.reserve(sketch.arguments.size());
  for (const Datum& argument : sketch.arguments) {
    arguments.push_back(&argument);
  }
  LoadedWeights loaded;
  const Engine engine(std::move(sketch.graph), open_device({}), 1,
                      std::vector<std::string>(arguments.size()), loaded);
  return {steps, elements_of<double>(engine.run(arguments).at(0).tensor())};
}

/// The steps in float16, once the result is found to be that of float32, but for a few roundings.
std::string checked_steps(Network network) {
  precision::Mixing mixing{float16};
  const Outcome mixed = run(network, &mixing);
  const Outcome plain = run(network, nullptr);
  double error = 0;
  double norm = 0;
  for (size_t index = 0; index < plain.values.size(); ++index) {
    error = std::hypot(error, mixed.values.at(index) - plain.values[index]);
    norm = std::hypot(norm, plain.values[index]);
  }
  EXPECT_LT(error / norm, 5 * 0x1p-11);
  return mixed.steps;
}

TEST(MixedPrecision, CastsOnlyAtTheEndsAndKeepsEpilogues) {
  const auto network = [](Sketch& s) {
    Value* hidden = s("Relu", {s("Mul", {s.first_layer(), s.number(3)})});
    return s("Softmax", {s("Add", {s.layer(hidden), hidden})});
  };
  EXPECT_EQ(checked_steps(network), "Map16 MatMul16 MatMul16 Softmax16 Map32");
}

TEST(MixedPrecision, RoundsATableThatFeedsAMatMul) {
  const auto network = [](Sketch& s) {
    Value* table = s.graph.add_constant(waves({4, width}, 1));
    return s.layer(s("Gather", {table, s.input(Tensor::from<int64_t>({2}, {3, 1}))}));
  };
  EXPECT_EQ(checked_steps(network), "Gather16 MatMul16 Map32");
}

TEST(MixedPrecision, LargeWeightsStayFloat32UntilANorm) {
  const auto network = [](Sketch& s) {
    Value* large = s.layer(s.layer(s.first_layer(), 1e6));
    return s.layer(s("RMSNormalization", {large}));
  };
  EXPECT_EQ(checked_steps(network),
            "Map16 MatMul16 Map32 MatMul32 MatMul32 RMSNormalization32 Map16 MatMul16 Map32");
}

TEST(MixedPrecision, SumsOfSquaresStayFloat32UntilTheyDivide) {
  const auto network = [](Sketch& s) {
    Value* x = s.layer(s.input(waves({width, width}, 1)), 400);
    Value* total = s("ReduceSum", {s("Mul", {x, x}), s.builder().integers({1})});
    return s.layer(s("Div", {x, s("Sqrt", {total})}));
  };
  EXPECT_EQ(checked_steps(network), "Map16 MatMul16 Map32 ReduceSum32 Map32 Map16 MatMul16 Map32");
}

TEST(MixedPrecision, AnglesStayFloat32) {
  const auto network = [](Sketch& s) {
    Value* angles = s("MatMul", {s.input(waves({width, 1}, 1e4)), s.input(waves({1, width}, 1))});
    Value* cosines = s("Cos", {angles});
    return s.layer(s("Mul", {s.first_layer(), cosines}));
  };
  EXPECT_EQ(checked_steps(network), "MatMul32 Map16 MatMul16 Map16 MatMul16 Map32");
}

TEST(MixedPrecision, AMaskOfEveryKeyGivesNoNan) {
  const auto network = [](Sketch& s) {
    Value* x = s.first_layer();
    Value* mask = s.input(Tensor::from({width}, std::vector(width, lowest)));
    return s("MatMul", {s("Softmax", {s("Add", {s("MatMul", {x, x}), mask})}), x});
  };
  for (const ElementType type : {float16, bfloat16}) {
    precision::Mixing mixing{type};
    const Outcome outcome = run(network, &mixing);
    EXPECT_EQ(outcome.steps, "Map16 MatMul16 Map16 FusedAttention16 Map32");
    EXPECT_TRUE(std::ranges::all_of(outcome.values, [](double y) { return std::isfinite(y); }));
  }
}

TEST(RoundToHalf, AgreesWithThePlainEncoderButSaturates) {
  // Every pattern of the high bits, with low ones at and around the ties of both types.
  std::vector<float> values;
  for (std::uint32_t high = 0; high < 1 << 20; ++high) {
    for (const std::uint32_t low : {0, 1, 0xfff}) {
      values.push_back(std::bit_cast<float>(high << 12 | low));
    }
  }
  const Tensor floats = Tensor::from({std::ssize(values)}, values);
  EXPECT_EQ(largest_finite(floats, 2), std::numeric_limits<float>::max());
  for (const ElementType type : {float16, bfloat16}) {
    const auto encode = type == float16 ? to_float16 : to_bfloat16;
    const Tensor rounded = round_to_half(floats, type, 2);
    const auto* found = static_cast<const std::uint16_t*>(rounded.data());
    const float limit = largest_half(type);
    for (const float value : values) {
      const float held = std::isfinite(value) ? std::clamp(value, -limit, limit) : value;
      ASSERT_EQ(*found++, encode(held)) << value;
    }
  }
}

}  // namespace
}  // namespace tenon
