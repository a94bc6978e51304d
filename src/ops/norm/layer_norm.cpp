// LayerNorm and RMSNorm.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

constexpr float default_epsilon = 1e-5F;

/// The optional outputs are for training, and are built from plain operators.
void import_layer_normalization(Import& node) {
  Builder& builder = node.builder;
  // Before the standard had it, the scale gave the result its type.
  if (node.opset < 17 && is_half(node.inputs[0]->fact.type) &&
      node.inputs[1]->fact.type == ElementType::float32) {
    node.inputs[0] = builder.cast(node.inputs[0], ElementType::float32);
  }
  node.results = {builder.add("LayerNormalization", node.inputs, node.attributes)};
  if (node.outputs_read <= 1) {
    return;
  }
  const ElementType stash = element_type_from_onnx(node.attributes.integer("stash_type", 1));
  Value* x = builder.cast(node.inputs[0], stash);
  Value* axes = builder.axes_from(node.attributes.integer("axis", -1), x);
  Value* mean = builder.add("ReduceMean", {x, axes});
  Value* centered = builder.add("Sub", {x, mean});
  Value* variance = builder.add("ReduceMean", {builder.add("Mul", {centered, centered}), axes});
  Value* epsilon = builder.scalar(stash, node.attributes.real("epsilon", default_epsilon));
  Value* deviation = builder.add("Sqrt", {builder.add("Add", {variance, epsilon})});
  node.results.insert(node.results.end(), {mean, builder.add("Reciprocal", {deviation})});
}

/// The scale may have another type than the input, and then gives the result its own.
void import_rms_normalization(Import& node) {
  Builder& builder = node.builder;
  Value* scale = node.inputs[1];
  if (scale->fact.type != node.inputs[0]->fact.type) {
    Value* normalized = builder.add("RMSNormalization", {node.inputs[0]}, node.attributes);
    node.results = {builder.add("Mul", {builder.cast(normalized, scale->fact.type), scale})};
  }
}

void norm_shape(Inference& inference) {
  axis_of(inference, -1);
  const Dims& shape = inference.shape(0);
  for (size_t index = 1; index < inference.inputs.size(); ++index) {
    if (!inference.has(index)) {
      continue;
    }
    const std::optional<Dims> joint = try_broadcast(shape, inference.shape(index));
    const auto agree = [](const Dim& left, const Dim& right) {
      return !known_to_differ(left, right);
    };
    if (!joint || !std::ranges::equal(*joint, shape, agree)) {
      reject("a scale or bias of shape {} does not fit {}", to_string(inference.shape(index)),
             inference.input(0).description());
    }
  }
  inference.set_shape(shape);
}

/// normalized * scale + bias, for a scale or bias that differs from row to row.
View scale_and_shift(Recorder& recorder, const View& normalized, const View& scale,
                     const View& bias) {
  const ElementType type = normalized.type;
  Program program;
  const auto load = [&](size_t index) {
    return cast(load_input(program, index, type), is_half(type) ? ElementType::float32 : type);
  };
  Term result = load(0);
  result = scale.is_present() ? result * load(1) : result;
  result = bias.is_present() ? result + load(2) : result;
  return recorder.compute(std::make_shared<const Program>(finish(cast(result, type))),
                          {normalized, scale, bias}, normalized.shape);
}

void lower_norm(Lowering& lowering, bool centered) {
  Recorder& recorder = lowering.recorder;
  const View input = recorder.dense(lowering.input(0));
  const View scale = lowering.input(1);
  const View bias = lowering.input(2);
  const Shape row_shape(input.shape.begin() + axis_of(lowering.facts, -1), input.shape.end());
  const int64_t length = element_count(row_shape);
  const Shape rows = {input.size() / length, length};
  const auto varies_by_row = [&](const View& view) {
    const int64_t leading = std::max<int64_t>(view.rank() - std::ssize(row_shape), 0);
    return element_count(std::span(view.shape).first(leading)) != 1;
  };
  const bool apart = varies_by_row(scale) || varies_by_row(bias);
  const auto as_row = [&](const View& view) {
    return apart ? View{} : reinterpret(recorder.dense(broadcast_to(view, row_shape)), {length});
  };
  const View result = recorder.allocate(input.type, input.shape);
  recorder.emit(Normalize{lowering.attributes().real("epsilon", default_epsilon), centered},
                {reinterpret(input, rows), as_row(scale), as_row(bias)}, reinterpret(result, rows));
  lowering.results = {apart ? scale_and_shift(recorder, result, scale, bias) : result};
}

/// NormGradient takes x, the scale and the result's gradient, as the primitive does.
void norm_gradient_shape(Inference& inference) {
  const Dims& shape = inference.shape(0);
  const Dims row(shape.begin() + axis_of(inference, -1), shape.end());
  inference.set_shape(shape);
  inference.set_shape(row, 1);
  inference.set_shape(row, 2);
}

void lower_norm_gradient(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View input = recorder.dense(lowering.input(0));
  const Shape row_shape = lowering.output_shape(1);
  if (input.size() == 0) {
    const View zeros = uniform_view(recorder, input.type, row_shape, 0);
    lowering.results = {input, zeros, zeros};
    return;
  }
  const int64_t length = element_count(row_shape);
  const auto as_rows = [&](const View& view) {
    return reinterpret(recorder.dense(view), {input.size() / length, length});
  };
  const auto as_row = [&](const View& view) { return reinterpret(recorder.dense(view), {length}); };
  std::vector<View>& results = lowering.results;
  results = {recorder.allocate(input.type, input.shape), recorder.allocate(input.type, row_shape),
             recorder.allocate(input.type, row_shape)};
  const NormalizeGradient primitive{lowering.attributes().real("epsilon", default_epsilon),
                                    lowering.attributes().flag("centered")};
  recorder.emit_many(primitive,
                     {as_rows(input), as_row(lowering.input(1)), as_rows(lowering.input(2))},
                     {as_rows(results[0]), as_row(results[1]), as_row(results[2])});
}

void norm_gradient(Backward& backward, bool centered) {
  const int64_t axis = resolve_axis(backward.attributes().integer("axis", -1), backward.rank(0));
  const Dims& shape = backward.input(0)->fact.shape.value();
  const auto is_one_row = [&](const Value* parameter) {
    return parameter == nullptr || parameter->fact.shape == Dims(shape.begin() + axis, shape.end());
  };
  if (!is_one_row(backward.input(1)) || !is_one_row(backward.input(2))) {
    backward.differentiate_as([&](const std::vector<Value*>& inputs) {
      Value* plain = backward.add(backward.node.op->name, {inputs[0]}, backward.attributes());
      Value* scaled =
          backward.input(1) == nullptr ? plain : backward.add("Mul", {plain, inputs[1]});
      return backward.input(2) == nullptr ? scaled : backward.add("Add", {scaled, inputs[2]});
    });
    return;
  }
  Attributes attributes = backward.attributes();
  attributes.set("centered", int64_t{centered ? 1 : 0});
  const Node& node = backward.builder.add_node(
      *find_operator("NormGradient"), {backward.input(0), backward.input(1), backward.gradient()},
      attributes, 3);
  backward.results = node.outputs;
}

void note_rows(const Node& node, Traits& traits) {
  const int64_t axis = node.attributes.integer("axis", -1);
  if (axis == -1 || axis == node.inputs[0]->fact.rank() - 1) {
    traits.row_inputs = InputSet::from(0);
  }
}

}  // namespace

constexpr auto layer_norm_table = std::to_array<Operator>({
    {.name = "LayerNormalization",
     .min_inputs = 2,
     .max_inputs = 3,
     .max_outputs = 3,
     .attributes = "axis epsilon stash_type *",
     .accepts = Accepts::floats,
     .traits = norm_traits,
     .import = import_layer_normalization,
     .type = common_type,
     .shape = norm_shape,
     .lower = [](Lowering& lowering) { lower_norm(lowering, true); },
     .gradient = [](Backward& backward) { norm_gradient(backward, true); },
     .refine_traits = note_rows},
    {.name = "RMSNormalization",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "axis epsilon stash_type",
     .accepts = Accepts::floats,
     .traits = norm_traits,
     .import = import_rms_normalization,
     .type = common_type,
     .shape = norm_shape,
     .lower = [](Lowering& lowering) { lower_norm(lowering, false); },
     .gradient = [](Backward& backward) { norm_gradient(backward, false); },
     .refine_traits = note_rows},
    {.name = "NormGradient",
     .internal = true,
     .shape = norm_gradient_shape,
     .lower = lower_norm_gradient},
});
extern constexpr OperatorTable layer_norm_operators = layer_norm_table;

}  // namespace tenon
