// The parts of a batch norm that trains. Each pass over the image is one operator, and the
// element-wise ones join the programs around them. All that is by channel has the working type.

#include "ops/norm/norms.h"

#include "ops/autodiff/backward.h"
#include "ops/framework/formula.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

ElementType statistics_type(const Inference& inference) {
  return working_type(inference.input(0).type);
}

void statistics_shape(Inference& inference) {
  const Dims& image = inference.shape(0);
  if (image.size() < 2) {
    reject("it needs an input of [batch, channels, ...], and got {}",
           inference.input(0).description());
  }
  for (const size_t output : {0, 1}) {
    inference.set_shape(inference.has(2) ? inference.shape(2) : Dims{image[1]}, output);
  }
}

/// The inputs are one image, or two and their means. `of_nothing` is the result for no pixels.
void lower_statistics(Lowering& lowering, Primitive primitive, double of_nothing) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const int64_t channels = element_count(shape);
  const int64_t pixels = lowering.input(0).size() / channels;
  if (pixels == 0) {
    lowering.results.assign(2, uniform_view(recorder, lowering.output_type(), shape, of_nothing));
    return;
  }
  const auto by_pixel = [&](const View& image) {
    return reinterpret(recorder.dense(permute(image, channels_last_order(image.rank()))),
                       {pixels, channels});
  };
  std::vector<View> inputs = {by_pixel(lowering.input(0))};
  if (lowering.facts.has(1)) {
    inputs.push_back(by_pixel(lowering.input(1)));
    inputs.push_back(reinterpret(recorder.dense(lowering.input(2)), {channels}));
  }
  const std::vector outputs = {recorder.allocate(lowering.output_type(), {channels}),
                               recorder.allocate(lowering.output_type(), {channels})};
  recorder.emit_many(std::move(primitive), inputs, outputs);
  lowering.results = {reinterpret(outputs[0], shape), reinterpret(outputs[1], shape)};
}

Value* widened(Builder& builder, Value* value) {
  return builder.cast(value, working_type(value->fact.type));
}

void moments_gradient(Backward& backward) {
  Builder& builder = backward.builder;
  Integers axes = row_major_order(backward.rank(0));
  axes.erase(axes.begin() + 1);
  const auto mean_of = [&](Value* values) {
    return builder.add("ReduceMean", {values, builder.integers(axes)}, {{"keepdims", int64_t{0}}});
  };
  backward.differentiate_all_as([&](const std::vector<Value*>& inputs) {
    Value* x = widened(builder, inputs[0]);
    Value* mean = mean_of(x);
    Value* centered = builder.add("Sub", {x, builder.align_to_axis(mean, x, 1)});
    return std::vector{mean, mean_of(builder.add("Mul", {centered, centered}))};
  });
}

void sums_gradient(Backward& backward) {
  Builder& builder = backward.builder;
  backward.differentiate_all_as([&](const std::vector<Value*>& inputs) {
    Value* gradient = widened(builder, inputs[0]);
    Value* centered = builder.add("Sub", {widened(builder, inputs[1]), inputs[2]});
    return std::vector{backward.sum_like(gradient, inputs[2]),
                       backward.sum_like(builder.add("Mul", {gradient, centered}), inputs[2])};
  });
}

enum Input : std::uint8_t { x, mean, inverse, scale, bias };

Term normalize(Formula& formula) {
  const Term centered = formula.operand() - formula.stored(mean);
  return centered * (formula.stored(inverse) * formula.stored(scale)) + formula.stored(bias);
}

/// After the first four of those: the result's gradient, its two sums, and 1 over the count. It is
/// rounded once, since the two corrections are smaller than a half type's last place.
Term gradient_of_x(Formula& formula) {
  enum More : std::uint8_t { gradient = bias, sum, product, share };
  const Term centered = formula.operand() - formula.stored(mean);
  const Term inverse_deviation = formula.stored(inverse);
  const Term slope = formula.stored(product) * inverse_deviation * inverse_deviation;
  const Term correction = (formula.stored(sum) + centered * slope) * formula.stored(share);
  return (formula.operand(gradient) - correction) * (inverse_deviation * formula.stored(scale));
}

void normalize_gradient(Backward& backward) {
  Builder& builder = backward.builder;
  const std::vector<Value*>& inputs = backward.node.inputs;
  const std::vector<Value*> sums =
      builder
          .add_node(*find_operator("ChannelSums"), {backward.gradient(), inputs[x], inputs[mean]},
                    {}, 2)
          .outputs;
  const auto size_of = [&](Value* value) {
    return builder.cast(builder.add("Size", {value}), inputs[mean]->fact.type);
  };
  Value* share = builder.add("Div", {size_of(inputs[mean]), size_of(inputs[x])});
  backward.results[x] = builder.add("BatchNormalizeGradient",
                                    {inputs[x], inputs[mean], inputs[inverse], inputs[scale],
                                     backward.gradient(), sums[0], sums[1], share});
  backward.results[scale] =
      backward.sum_like(builder.add("Mul", {sums[1], inputs[inverse]}), inputs[scale]);
  backward.results[bias] = backward.sum_like(sums[0], inputs[bias]);
}

}  // namespace

constexpr auto batch_statistics_table = std::to_array<Operator>({
    {.name = "ChannelMoments",
     .accepts = Accepts::floats,
     .internal = true,
     .type = statistics_type,
     .shape = statistics_shape,
     .lower =
         [](Lowering& lowering) {
           lower_statistics(lowering, ColumnMoments{}, std::numeric_limits<double>::quiet_NaN());
         },
     .gradient = moments_gradient},
    {.name = "ChannelSums",
     .internal = true,
     .type = statistics_type,
     .shape = statistics_shape,
     .lower = [](Lowering& lowering) { lower_statistics(lowering, ColumnSums{}, 0); },
     .gradient = sums_gradient},
    {.name = batch_normalize_operator,
     .internal = true,
     .formula = normalize,
     .gradient = normalize_gradient},
    {.name = "BatchNormalizeGradient", .internal = true, .formula = gradient_of_x},
});
extern constexpr OperatorTable batch_statistics_operators = batch_statistics_table;

}  // namespace tenon
