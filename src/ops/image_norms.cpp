// The norms that work over an image's channels or over chosen axes. Variances are taken of centred
// values, so a large mean costs no accuracy.

#include "ops/image_norms.h"

#include "ops/core/backward.h"
#include "ops/core/expectations.h"
#include "ops/core/image_views.h"
#include "ops/core/view_types.h"

namespace tenon {
namespace {

constexpr float default_epsilon = 1e-5F;

View widened(const Lowering& lowering, size_t input) {
  const bool stashes_doubles =
      lowering.attributes().integer("stash_type", 1) == static_cast<int64_t>(ElementType::float64);
  const ElementType type =
      stashes_doubles ? ElementType::float64 : image::summing_type(lowering.output_type());
  return cast_view(lowering.recorder, lowering.input(input), type);
}

void set_result(Lowering& lowering, const View& result) {
  lowering.results = {cast_view(lowering.recorder, result, lowering.output_type())};
}

View squared_distance(Recorder& recorder, const View& x, const View& mean) {
  return recorder.map({x, mean}, [](std::span<const Term> terms) {
    const Term centered = terms[0] - terms[1];
    return centered * centered;
  });
}

void require_channels(const Inference& inference) {
  if (inference.rank(0) < 2) {
    reject("it needs an input of [batch, channels, ...], and got {}",
           inference.input(0).description());
  }
}

/// Normalises [batch, groups, channels of a group, pixels] over its last two axes. The scale and
/// the bias broadcast to it.
View normalize_groups(const Lowering& lowering, const View& x, const View& scale,
                      const View& bias) {
  Recorder& recorder = lowering.recorder;
  const float epsilon = lowering.attributes().real("epsilon", default_epsilon);
  if (x.is_row_major()) {
    const Shape rows = {x.shape[0] * x.shape[1], x.shape[2] * x.shape[3]};
    const View normalized = recorder.allocate(x.type, x.shape);
    recorder.emit(Normalize{epsilon}, {reinterpret(x, rows), {}, {}},
                  reinterpret(normalized, rows));
    return recorder.map({normalized, scale, bias},
                        [](std::span<const Term> terms) { return terms[0] * terms[1] + terms[2]; });
  }
  // Pixels first and then channels, so that a channels-last image is read where it lies. Spread
  // over the channels, the statistics let the steps over the image run along whole pixels.
  const Shape by_channel = {x.shape[0], x.shape[1], x.shape[2], 1};
  const auto mean_of = [&](const View& values) {
    View mean = lowering.call("ReduceMean", {values, Integers{3}});
    mean = x.shape[2] == 1 ? mean : lowering.call("ReduceMean", {mean, Integers{2}});
    return recorder.dense(broadcast_to(mean, by_channel));
  };
  const View mean = mean_of(x);
  const View variance = mean_of(squared_distance(recorder, x, mean));
  const View shift = recorder.dense(broadcast_to(bias, by_channel));
  const View factor = recorder.map({variance, scale}, [&](std::span<const Term> terms) {
    return terms[1] / apply(Opcode::sqrt, terms[0] + epsilon);
  });
  return recorder.map({x, mean, factor, shift}, [](std::span<const Term> terms) {
    return (terms[0] - terms[1]) * terms[2] + terms[3];
  });
}

void lower_group_norm(Lowering& lowering, int64_t groups) {
  Recorder& recorder = lowering.recorder;
  const View x = widened(lowering, 0);
  const Shape grouped = {x.shape[0], groups, x.shape[1] / groups,
                         x.size() / (x.shape[0] * x.shape[1])};
  const auto parameter = [&](size_t input) {
    const View values = widened(lowering, input);
    return recorder.reshape(values, {groups, values.size() / groups, 1});
  };
  const bool is_channels_last = x.stride(1) == 1 && x.shape[1] > 1;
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
  Value* epsilon = backward.number(attributes.real("epsilon", default_epsilon), x);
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

Integers mean_variance_axes(const Attributes& attributes) {
  return attributes.integers("axes", {0, 2, 3});
}

void mean_variance_shape(Inference& inference) {
  mark_axes(mean_variance_axes(inference.attributes), inference.rank(0));
  same_shape(inference);
}

void lower_mean_variance(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View x = widened(lowering, 0);
  const Integers axes = mean_variance_axes(lowering.attributes());
  const float epsilon = lowering.attributes().real("epsilon", 1e-9F);
  const View mean = lowering.call("ReduceMean", {x, axes});
  const View variance = lowering.call("ReduceMean", {squared_distance(recorder, x, mean), axes});
  set_result(lowering, recorder.map({x, mean, variance}, [&](std::span<const Term> terms) {
    return (terms[0] - terms[1]) / (apply(Opcode::sqrt, terms[2]) + epsilon);
  }));
}

/// For an operator that divides: `build` takes x in its working type, and gives both sides.
void differentiate_as_quotient(Backward& backward, FunctionRef<std::vector<Value*>(Value*)> build) {
  Builder& builder = backward.builder;
  backward.differentiate_as([&](const std::vector<Value*>& inputs) {
    const ElementType type = inputs[0]->fact.type;
    return builder.cast(builder.add("Div", build(builder.cast(inputs[0], working_type(type)))),
                        type);
  });
}

void mean_variance_gradient(Backward& backward) {
  Value* axes = backward.builder.integers(mean_variance_axes(backward.attributes()));
  differentiate_as_quotient(backward, [&](Value* x) {
    Value* centered = backward.add("Sub", {x, backward.add("ReduceMean", {x, axes})});
    Value* variance = backward.add("ReduceMean", {backward.add("Mul", {centered, centered}), axes});
    Value* epsilon = backward.number(backward.attributes().real("epsilon", 1e-9F), x);
    return std::vector{centered, backward.add("Add", {backward.add("Sqrt", {variance}), epsilon})};
  });
}

void lp_norm_shape(Inference& inference) {
  const int64_t order = inference.attributes.integer("p", 2);
  if (order != 1 && order != 2) {
    reject("p is {}; it must be 1 or 2", order);
  }
  axis_of(inference, -1);
  same_shape(inference);
}

void lower_lp_norm(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View x = widened(lowering, 0);
  const Integers axes = {lowering.attributes().integer("axis", -1)};
  const bool is_euclidean = lowering.attributes().integer("p", 2) == 2;
  // Dividing by the largest magnitude first keeps the squares from overflowing or vanishing.
  const View peak = lowering.call("ReduceMax", {lowering.call("Abs", {x}), axes});
  const View unit = recorder.map({peak}, [](std::span<const Term> terms) {
    const Term one = terms[0].constant(1);
    const Term if_positive = select(terms[0].constant(0) < terms[0], terms[0], one);
    return select(terms[0] < std::numeric_limits<double>::infinity(), if_positive, one);
  });
  const View powers = recorder.map({x, unit}, [&](std::span<const Term> terms) {
    const Term scaled = terms[0] / terms[1];
    return is_euclidean ? scaled * scaled : apply(Opcode::abs, scaled);
  });
  const View sum = lowering.call("ReduceSum", {powers, axes});
  set_result(lowering, recorder.map({x, unit, sum}, [&](std::span<const Term> terms) {
    // The largest element adds 1 to the sum, so this changes only the norm of a row of zeros.
    const Term total = apply(Opcode::maximum, terms[2], terms[2].constant(1));
    return terms[0] / terms[1] / (is_euclidean ? apply(Opcode::sqrt, total) : total);
  }));
}

void lp_norm_gradient(Backward& backward) {
  Value* axes = backward.builder.integers({backward.attributes().integer("axis", -1)});
  const bool is_euclidean = backward.attributes().integer("p", 2) == 2;
  differentiate_as_quotient(backward, [&](Value* x) {
    Value* sum = backward.add(
        "ReduceSum", {is_euclidean ? backward.add("Mul", {x, x}) : backward.add("Abs", {x}), axes});
    Value* is_zero = backward.add("Equal", {sum, backward.number(0, x)});
    sum = backward.add("Where", {is_zero, backward.number(1, x), sum});
    return std::vector{x, is_euclidean ? backward.add("Sqrt", {sum}) : sum};
  });
}

void lrn_shape(Inference& inference) {
  require_channels(inference);
  if (const int64_t size = inference.attributes.required<int64_t>("size"); size < 1) {
    reject("size is {}; it must be at least 1", size);
  }
  same_shape(inference);
}

void lower_lrn(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Attributes& attributes = lowering.attributes();
  const View x = widened(lowering, 0);
  const int64_t size = attributes.required<int64_t>("size");
  const int64_t before = std::min((size - 1) / 2, x.shape[1]);
  const int64_t after = std::min(size / 2, x.shape[1]);
  Shape padded = x.shape;
  Shape corner(x.rank());
  padded[1] += before + after;
  corner[1] = before;

  // A new first axis runs over each channel's neighbours.
  View neighbours = image::embed(recorder, lowering.call("Mul", {x, x}), padded, corner);
  AxisOrder order = {0};
  for (const int64_t axis : memory_order(neighbours)) {
    order.push_back(axis + 1);
  }
  neighbours.shape = x.shape;
  neighbours.shape.insert(neighbours.shape.begin(), before + 1 + after);
  neighbours.strides.insert(neighbours.strides.begin(), neighbours.stride(1));
  const View sum = lowering.call("ReduceSum", {recorder.dense(neighbours, order), Integers{0}},
                                 {{"keepdims", int64_t{0}}});
  const double weight = attributes.real("alpha", 1e-4F) / static_cast<double>(size);
  const float exponent = attributes.real("beta", 0.75F);
  set_result(lowering, recorder.map({x, sum}, [&](std::span<const Term> terms) {
    const Term base = terms[1] * weight + attributes.real("bias", 1);
    if (exponent != 0.75F) {
      return terms[0] / apply(Opcode::power, base, base.constant(exponent));
    }
    // The usual exponent takes two roots, which are far quicker than a power.
    const Term root = apply(Opcode::sqrt, base);
    return terms[0] / (root * apply(Opcode::sqrt, root));
  }));
}

/// The neighbours' mean is a pool along the channels.
void lrn_gradient(Backward& backward) {
  const Attributes& attributes = backward.attributes();
  const int64_t size = attributes.required<int64_t>("size");
  const Attributes window = {{"kernel_shape", Integers{size, 1}},
                             {"pads", Integers{(size - 1) / 2, 0, size / 2, 0}},
                             {"count_include_pad", int64_t{1}}};
  differentiate_as_quotient(backward, [&](Value* x) {
    Builder& builder = backward.builder;
    const auto attribute = [&](std::string_view name, float fallback) {
      return backward.number(attributes.real(name, fallback), x);
    };
    Value* squares =
        builder.add("Reshape", {builder.add("Mul", {x, x}), builder.integers({0, 0, -1})});
    Value* means = builder.add(
        "AveragePool", {builder.add("Unsqueeze", {squares, builder.integers({1})})}, window);
    Value* scaled =
        builder.add("Mul", {reshape_like(builder, means, x), attribute("alpha", 1e-4F)});
    Value* base = builder.add("Add", {scaled, attribute("bias", 1)});
    return std::vector{x, builder.add("Pow", {base, attribute("beta", 0.75F)})};
  });
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "InstanceNormalization",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "epsilon consumed_inputs",
     .accepts = Accepts::floats,
     .type = common_type,
     .shape = instance_norm_shape,
     .lower = [](Lowering& lowering) { lower_group_norm(lowering, lowering.output_shape()[1]); },
     .gradient = group_norm_gradient},
    {.name = "GroupNormalization",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "epsilon num_groups stash_type",
     .accepts = Accepts::floats,
     .import = import_group_norm,
     .type = common_type,
     .shape = group_norm_shape,
     .lower =
         [](Lowering& lowering) {
           lower_group_norm(lowering, lowering.attributes().required<int64_t>("num_groups"));
         },
     .gradient = group_norm_gradient},
    {.name = "MeanVarianceNormalization",
     .attributes = "axes epsilon",
     .accepts = Accepts::floats,
     .shape = mean_variance_shape,
     .lower = lower_mean_variance,
     .gradient = mean_variance_gradient},
    {.name = "LpNormalization",
     .attributes = "axis p",
     .accepts = Accepts::floats,
     .shape = lp_norm_shape,
     .lower = lower_lp_norm,
     .gradient = lp_norm_gradient},
    {.name = "LRN",
     .attributes = "alpha beta bias size",
     .accepts = Accepts::floats,
     .shape = lrn_shape,
     .lower = lower_lrn,
     .gradient = lrn_gradient},
});

}  // namespace

std::span<const Operator> image_norms_operators() {
  return operators;
}

}  // namespace tenon
