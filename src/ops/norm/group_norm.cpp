// GroupNorm and InstanceNorm.

#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/norm/norms.h"
#include "ops/norm/wide_norms.h"

namespace tenon {
namespace {

constexpr float default_group_epsilon = 1e-5F;

/// A smaller image does not repay a step of its own.
constexpr int64_t least_image_for_moments = 8192;

struct Moments {
  View mean;
  View variance;
};

/// Those of each channel, in one pass over a channels-last x.
Moments moments_by_image(Recorder& recorder, const View& x) {
  const int64_t channels = x.shape[1] * x.shape[2];
  const Shape shape = {x.shape[0], x.shape[1], x.shape[2], 1};
  const Moments all{recorder.allocate(ElementType::float64, shape),
                    recorder.allocate(ElementType::float64, shape)};
  for (int64_t image = 0; image < x.shape[0]; ++image) {
    recorder.emit_many(ColumnMoments{},
                       {reinterpret(slice(x, 0, image, 1), {x.shape[3], channels})},
                       {reinterpret(slice(all.mean, 0, image, 1), {channels}),
                        reinterpret(slice(all.variance, 0, image, 1), {channels})});
  }
  return all;
}

/// Pixels first and then channels, so that a channels-last image is read where it lies. Spread
/// over the channels, the statistics let the steps over the image run along whole pixels. In
/// float64, no square of a float32 overflows.
Moments moments_of_groups(const Lowering& lowering, const View& x) {
  Recorder& recorder = lowering.recorder;
  const auto over_channels = [&](const View& values) {
    const View mean = x.shape[2] == 1 ? values : lowering.call("ReduceMean", {values, Integers{2}});
    return recorder.dense(broadcast_to(mean, {x.shape[0], x.shape[1], x.shape[2], 1}));
  };
  const bool is_wide = recorder.capabilities().has_wide_moments;
  if (is_wide && x.type == ElementType::float32 &&
      x.size() >= least_image_for_moments * x.shape[0] && permute(x, {0, 3, 1, 2}).is_row_major()) {
    Moments own = moments_by_image(recorder, x);
    if (x.shape[2] == 1) {
      return own;
    }
    const View mean = over_channels(own.mean);
    const View spread =
        recorder.map({own.variance, own.mean, mean}, [](std::span<const Term> terms) {
          return terms[0] + (terms[1] - terms[2]) * (terms[1] - terms[2]);
        });
    return {mean, over_channels(spread)};
  }
  const View values = is_wide ? cast_view(recorder, x, ElementType::float64) : x;
  const View mean = over_channels(lowering.call("ReduceMean", {values, Integers{3}}));
  const View squares = squared_distance(recorder, values, mean);
  return {mean, over_channels(lowering.call("ReduceMean", {squares, Integers{3}}))};
}

/// Normalises [batch, groups, channels of a group, pixels] over its last two axes. The scale and
/// the bias broadcast to it.
View normalize_groups(const Lowering& lowering, const View& x, const View& scale,
                      const View& bias) {
  Recorder& recorder = lowering.recorder;
  const float epsilon = lowering.attributes().real("epsilon", default_group_epsilon);
  if (x.is_row_major()) {
    const Shape rows = {x.shape[0] * x.shape[1], x.shape[2] * x.shape[3]};
    const View normalized = recorder.allocate(x.type, x.shape);
    recorder.emit(Normalize{epsilon}, {reinterpret(x, rows), {}, {}},
                  reinterpret(normalized, rows));
    return recorder.map({normalized, scale, bias},
                        [](std::span<const Term> terms) { return terms[0] * terms[1] + terms[2]; });
  }
  const auto [mean, variance] = moments_of_groups(lowering, x);
  const View shift = recorder.dense(broadcast_to(bias, mean.shape));
  const View factor = recorder.map({variance, scale}, [&](std::span<const Term> terms) {
    return terms[1] / cast(apply(Opcode::sqrt, terms[0] + epsilon), x.type);
  });
  return recorder.map(
      {x, cast_view(recorder, mean, x.type), factor, shift},
      [](std::span<const Term> terms) { return (terms[0] - terms[1]) * terms[2] + terms[3]; });
}

/// For a channels-last image of [batch, groups, channels of a group, pixels], in any float type. It
/// takes one pass for the moments, and one that the steps after it can join.
View normalize_in_two_passes(const Lowering& lowering, const View& x) {
  Recorder& recorder = lowering.recorder;
  const int64_t channels = x.shape[1] * x.shape[2];
  const Shape shape = {x.shape[0], x.shape[1], x.shape[2], 1};
  const ElementType wide = working_type(x.type);
  // A float32 has digits enough for the mean of float16 numbers to join the shift.
  std::vector<View> operands = {x};
  std::vector<View> outputs(3);
  for (size_t index = 0; index < (x.type == ElementType::float16 ? 2 : 3); ++index) {
    operands.push_back(recorder.allocate(wide, shape));
    outputs[index] = reinterpret(operands.back(), {x.shape[0], channels});
  }
  recorder.emit_many(
      GroupFactors{x.shape[2], lowering.attributes().real("epsilon", default_group_epsilon)},
      {reinterpret(x, {x.shape[0], x.shape[3], channels}), recorder.dense(lowering.input(1)),
       recorder.dense(lowering.input(2))},
      outputs);
  return recorder.map(operands, [&](std::span<const Term> terms) {
    const Term value = cast(terms[0], wide);
    return cast((terms.size() > 3 ? value - terms[3] : value) * terms[1] + terms[2], x.type);
  });
}

/// For a row-major image of [batch, groups, channels of a group, pixels], in any float type.
View normalize_long_rows(const Lowering& lowering, const View& x) {
  Recorder& recorder = lowering.recorder;
  const ElementType wide = working_type(x.type);
  const auto mean_of = [&](const View& values) {
    return lowering.call("ReduceMean", {values, Integers{2, 3}});
  };
  const auto parameter = [&](size_t input) {
    const View values = lowering.input(input);
    return recorder.reshape(values, {x.shape[1], values.size() / x.shape[1], 1});
  };
  const View mean = mean_of(cast_view(recorder, x, ElementType::float64));
  const View variance = mean_of(recorder.map({x, mean}, [](std::span<const Term> terms) {
    const Term centered = cast(terms[0], ElementType::float64) - terms[1];
    return centered * centered;
  }));
  const View factor = recorder.map({variance, parameter(1)}, [&](std::span<const Term> terms) {
    const Term sum = terms[0] + lowering.attributes().real("epsilon", default_group_epsilon);
    return cast(cast(terms[1], ElementType::float64) / apply(Opcode::sqrt, sum), wide);
  });
  return recorder.map({x, mean, factor, parameter(2)}, [&](std::span<const Term> terms) {
    // The mean is taken off in two parts. The second is what rounding the first lost.
    const Term high = cast(terms[1], wide);
    const Term low = cast(terms[1] - cast(high, ElementType::float64), wide);
    return cast((cast(terms[0], wide) - high - low) * terms[2] + cast(terms[3], wide), x.type);
  });
}

void lower_group_norm(Lowering& lowering, int64_t groups) {
  Recorder& recorder = lowering.recorder;
  const View image = lowering.input(0);
  const Shape grouped = {image.shape[0], groups, image.shape[1] / groups,
                         image.size() / (image.shape[0] * image.shape[1])};
  const bool is_channels_last = image.stride(1) == 1 && image.shape[1] > 1;
  if (recorder.capabilities().has_group_factors && (is_channels_last || !image.is_row_major()) &&
      lowering.attributes().integer("stash_type", 1) !=
          static_cast<int64_t>(ElementType::float64)) {
    const View source = recorder.dense(image, channels_last_order(image.rank()));
    const View result = normalize_in_two_passes(lowering, recorder.reshape(source, grouped));
    lowering.results = {recorder.reshape(result, image.shape)};
    return;
  }
  if (image.is_row_major() && grouped[2] * grouped[3] > recorder.capabilities().max_row_length) {
    const View result = normalize_long_rows(lowering, reinterpret(image, grouped));
    lowering.results = {recorder.reshape(result, image.shape)};
    return;
  }
  const View x = widened(lowering, 0);
  const auto parameter = [&](size_t input) {
    const View values = widened(lowering, input);
    return recorder.reshape(values, {groups, values.size() / groups, 1});
  };

  const View source = is_channels_last ? recorder.dense(x, channels_last_order(x.rank())) : x;
  const View scale = parameter(1);
  const View result =
      normalize_groups(lowering, recorder.reshape(source, grouped), scale, parameter(2));
  set_result(lowering, recorder.reshape(result, x.shape));
}

void instance_norm_shape(Inference& inference) {
  require_channels(inference);
  expect_shape(inference, 1, "scale", {inference.shape(0)[1]});
  expect_shape(inference, 2, "bias", {inference.shape(0)[1]});
  same_shape(inference);
}

void group_norm_shape(Inference& inference) {
  require_channels(inference);
  const int64_t groups = inference.attributes.required<int64_t>("num_groups");
  const Dim& channels = inference.shape(0)[1];
  if (groups < 1 || (channels.is_constant() && channels.value() % groups != 0)) {
    reject("cannot cut the channels of {} into {} groups", inference.input(0).description(),
           groups);
  }
  const Dim count = inference.attributes.flag(per_group_attribute) ? Dim(groups) : channels;
  expect_shape(inference, 1, "scale", {count});
  expect_shape(inference, 2, "bias", {count});
  same_shape(inference);
}

void import_group_norm(Import& node) {
  node.attributes.set(per_group_attribute, int64_t{node.opset < 21 ? 1 : 0});
}

/// It works on [batch, groups, channels of a group, pixels], and sums over the pixels first, so
/// that a channels-last image is read where it lies.
void group_norm_gradient(Backward& backward) {
  Builder& builder = backward.builder;
  const Attributes& attributes = backward.attributes();
  const ElementType type = backward.input(0)->fact.type;
  Value* groups = attributes.has("num_groups")
                      ? builder.integers({attributes.required<int64_t>("num_groups")})
                      : backward.shape_of(backward.input(1));
  const auto arranged = [&](Value* value, std::vector<Value*> sizes) {
    Value* shape = builder.add("Concat", std::move(sizes), {{"axis", int64_t{0}}});
    return builder.cast(builder.add("Reshape", {value, shape}), working_type(type));
  };
  const auto by_group = [&](Value* image) {
    Value* channels =
        builder.add("Shape", {backward.input(0)}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
    // An empty batch would leave a -1 undecided.
    Value* sides = builder.add("Shape", {backward.input(0)}, {{"start", int64_t{2}}});
    return arranged(image, {builder.integers({0}), groups, builder.add("Div", {channels, groups}),
                            builder.add("ReduceProd", {sides})});
  };
  const auto mean_of = [&](Value* values, int64_t axis) {
    return builder.add("ReduceMean", {values, builder.integers({axis})});
  };
  const auto times = [&](Value* left, Value* right) { return builder.add("Mul", {left, right}); };
  Value* x = by_group(backward.input(0));
  Value* gradient = by_group(backward.gradient());
  Value* scale = arranged(backward.input(1), {groups, builder.integers({-1, 1})});
  Value* centered = builder.add("Sub", {x, mean_of(mean_of(x, 3), 2)});
  Value* epsilon = backward.number(attributes.real("epsilon", default_group_epsilon), x);
  Value* variance =
      builder.add("Add", {mean_of(mean_of(times(centered, centered), 3), 2), epsilon});
  Value* deviation = builder.add("Sqrt", {variance});
  Value* mean_gradient = mean_of(gradient, 3);
  Value* mean_product = mean_of(times(gradient, centered), 3);

  Value* shift = mean_of(times(mean_gradient, scale), 2);
  Value* slope = builder.add("Div", {mean_of(times(mean_product, scale), 2), variance});
  Value* correction = builder.add("Add", {times(centered, slope), shift});
  Value* of_x =
      builder.add("Div", {builder.add("Sub", {times(gradient, scale), correction}), deviation});
  Value* pixels =
      builder.cast(builder.add("Shape", {x}, {{"start", int64_t{3}}}), working_type(type));
  const std::array results = {
      of_x, backward.sum_like(times(builder.add("Div", {mean_product, deviation}), pixels), scale),
      backward.sum_like(times(mean_gradient, pixels), scale)};
  for (size_t index = 0; index < results.size(); ++index) {
    backward.results[index] =
        reshape_like(builder, builder.cast(results[index], type), backward.input(index));
  }
}

}  // namespace

constexpr auto group_norm_table = std::to_array<Operator>({
    {.name = "InstanceNormalization",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "epsilon consumed_inputs",
     .accepts = Accepts::floats,
     .traits = norm_traits,
     .type = common_type,
     .shape = instance_norm_shape,
     .lower = [](Lowering& lowering) { lower_group_norm(lowering, lowering.output_shape()[1]); },
     .gradient = group_norm_gradient},
    {.name = "GroupNormalization",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "epsilon num_groups stash_type",
     .accepts = Accepts::floats,
     .traits = norm_traits,
     .import = import_group_norm,
     .type = common_type,
     .shape = group_norm_shape,
     .lower =
         [](Lowering& lowering) {
           lower_group_norm(lowering, lowering.attributes().required<int64_t>("num_groups"));
         },
     .gradient = group_norm_gradient},
});
extern constexpr OperatorTable group_norm_operators = group_norm_table;

}  // namespace tenon
