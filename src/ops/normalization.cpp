// The norms of rows, and Softmax.

#include "ops/core/builder.h"
#include "ops/core/lowering.h"

namespace tenon {
namespace {

constexpr float default_epsilon = 1e-5F;

int64_t axis_of(const Inference& inference) {
  return resolve_axis(inference.attributes.integer("axis", -1), inference.rank(0));
}

/// The optional outputs are for training, and are built from plain operators.
void import_layer_normalization(Import& node) {
  Builder& builder = node.builder;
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
  axis_of(inference);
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
  const Shape row_shape(input.shape.begin() + axis_of(lowering.facts), input.shape.end());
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

/// Before opset 13 it ran over all the axes from `axis` on, taken as one.
void import_softmax(Import& node, std::string_view name) {
  if (node.opset >= 13) {
    return;
  }
  Builder& builder = node.builder;
  Value* x = node.inputs[0];
  const int64_t axis = node.attributes.integer("axis", 1);
  if (axis == -1 || (x->fact.shape && axis == x->fact.rank() - 1)) {
    node.attributes = {};
    return;
  }
  Value* rows = builder.add(name, {builder.add("Flatten", {x}, {{"axis", axis}})});
  node.results = {
      builder.add("Reshape", {rows, builder.add("Shape", {x})}, {{"allowzero", int64_t{1}}})};
}

void softmax_shape(Inference& inference) {
  axis_of(inference);
  same_shape(inference);
}

void lower_softmax(Lowering& lowering, bool logarithm) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts);
  AxisOrder order = row_major_order(input.rank());
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  const Shape rows = {input.size() / input.shape[axis], input.shape[axis]};
  const View source = reinterpret(recorder.dense(input, order), rows);
  const View result = recorder.allocate(input.type, input.shape, order);
  recorder.emit(Softmax{logarithm}, {source}, reinterpret(result, rows));
  lowering.results = {result};
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "LayerNormalization",
     .min_inputs = 2,
     .max_inputs = 3,
     .max_outputs = 3,
     .attributes = "axis epsilon stash_type",
     .accepts = Accepts::floats,
     .import = import_layer_normalization,
     .type = common_type,
     .shape = norm_shape,
     .lower = [](Lowering& lowering) { lower_norm(lowering, true); }},
    {.name = "RMSNormalization",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "axis epsilon stash_type",
     .accepts = Accepts::floats,
     .import = import_rms_normalization,
     .type = common_type,
     .shape = norm_shape,
     .lower = [](Lowering& lowering) { lower_norm(lowering, false); }},
    {.name = "Softmax",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .import = [](Import& node) { import_softmax(node, "Softmax"); },
     .shape = softmax_shape,
     .lower = [](Lowering& lowering) { lower_softmax(lowering, false); }},
    {.name = "LogSoftmax",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .import = [](Import& node) { import_softmax(node, "LogSoftmax"); },
     .shape = softmax_shape,
     .lower = [](Lowering& lowering) { lower_softmax(lowering, true); }},
});

}  // namespace

std::span<const Operator> normalization_operators() {
  return operators;
}

}  // namespace tenon
