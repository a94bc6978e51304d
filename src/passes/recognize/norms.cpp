// LayerNormalization and RMSNormalization, recognised from their parts.

#include "ops/norm/norms.h"
#include "passes/rules.h"

namespace tenon {
namespace {

/// The first of the axes that `mean` averages, counted from the end, if they are the last ones of
/// its input and it keeps them. Without keepdims, the mean would broadcast along other axes.
std::optional<int64_t> trailing_axes(const Node* mean) {
  if (mean == nullptr || mean->input(1) == nullptr || !mean->attributes.flag("keepdims", true)) {
    return std::nullopt;
  }
  const int64_t rank = mean->inputs[0]->fact.rank();
  Integers axes = mean->inputs[1]->fact.integers().value_or(Integers());
  if (axes.empty() || rank < 0) {
    return std::nullopt;
  }
  for (int64_t& axis : axes) {
    axis = axis < 0 ? axis : axis - rank;
  }
  // Inference has checked that no axis repeats.
  const int64_t first = std::ranges::min(axes);
  return first == -std::ssize(axes) ? std::optional(first) : std::nullopt;
}

bool is_square_of(const Value* square, const Value* x) {
  if (const Node* power = made_only_for_reader(square, "Pow")) {
    return power->inputs[0] == x && scalar_beside(power->inputs[1], x) == 2;
  }
  return other_input(made_only_for_reader(square, "Mul"), x) == x;
}

/// The value whose reciprocal `value` is, or null.
Value* reciprocal_of(const Value* value) {
  if (const Node* reciprocal = made_only_for_reader(value, "Reciprocal")) {
    return reciprocal->inputs[0];
  }
  const Node* quotient = made_only_for_reader(value, "Div");
  return quotient != nullptr && scalar_beside(quotient->inputs[0], quotient->inputs[1]) == 1
             ? quotient->inputs[1]
             : nullptr;
}

/// Replaces the node if it is x / deviation, with deviation = sqrt(mean(x^2) + epsilon).
bool replace_quotient(Rewrite& rewrite, Value* x, const Value* deviation) {
  const Node* root = made_only_for_reader(deviation, "Sqrt");
  const WithScalar shifted =
      split_scalar(made_only_for_reader(root ? root->inputs[0] : nullptr, "Add"));
  const Node* variance = made_only_for_reader(shifted.value, "ReduceMean");
  const std::optional<int64_t> axis = trailing_axes(variance);
  const auto epsilon = static_cast<float>(shifted.scalar);
  // The attribute is a float32, which must not cost a float64 graph its precision.
  if (!axis || !is_square_of(variance->inputs[0], x) || epsilon != shifted.scalar) {
    return false;
  }
  const Attributes attributes = {{"axis", *axis}, {"epsilon", epsilon}};
  const Node* difference = made_by(x, "Sub");
  const Node* mean = difference == nullptr ? nullptr : made_by(difference->inputs[1], "ReduceMean");
  if (trailing_axes(mean) == axis && mean->inputs[0] == difference->inputs[0]) {
    return rewrite.replace(
        rewrite.builder.add("LayerNormalization", {mean->inputs[0]}, attributes));
  }
  return rewrite.replace(rewrite.builder.add("RMSNormalization", {x}, attributes));
}

/// True if `parameter` is a constant that varies only along the axes that `norm` normalises, and
/// cannot enlarge its result.
bool fits_rows(const Value* parameter, const Node& norm) {
  const Fact& input = norm.inputs[0]->fact;
  if (!parameter->is_constant() || !input.shape || parameter->fact.rank() > input.rank()) {
    return false;
  }
  const int64_t asked = norm.attributes.integer("axis", -1);
  const int64_t first_axis = asked < 0 ? asked + input.rank() : asked;
  int64_t axis = input.rank() - parameter->fact.rank();
  for (const Dim& size : parameter->fact.shape.value()) {
    if (size != 1 && (axis < first_axis || size != (*input.shape)[axis])) {
      return false;
    }
    ++axis;
  }
  return true;
}

bool is_filled_with(const Value* value, double number) {
  return value->is_constant() &&
         std::ranges::all_of(elements_of<double>(value->fact.constant.value()),
                             [&](double element) { return element == number; });
}

/// A constant with one value for each channel of `image`.
bool is_by_channel(const Value* parameter, const Fact& image) {
  const int64_t rank = parameter->fact.rank();
  if (!parameter->is_constant() || image.rank() < 2 || rank < image.rank() - 1 ||
      rank > image.rank()) {
    return false;
  }
  const Tensor& values = parameter->fact.constant.value();
  return image.shape.value()[1] == values.size() &&
         values.shape()[rank - image.rank() + 1] == values.size();
}

}  // namespace

/// x / sqrt(mean(x^2) + epsilon) over the last axes, where x may be y - mean(y) over the same axes.
bool recognize_norm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (is_operator(node, "Div")) {
    return replace_quotient(rewrite, node.inputs[0], node.inputs[1]);
  }
  return is_operator(node, "Mul") &&
         (replace_quotient(rewrite, node.inputs[0], reciprocal_of(node.inputs[1])) ||
          replace_quotient(rewrite, node.inputs[1], reciprocal_of(node.inputs[0])));
}

/// PyTorch writes a group norm as an instance norm of [batch, groups, rest], between two reshapes.
/// As one node it can stay channels-last. The groups must divide the channels.
bool recognize_group_norm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* norm = is_operator(node, "Reshape")
                         ? made_only_for_reader(node.inputs[0], "InstanceNormalization")
                         : nullptr;
  const Node* grouping =
      norm == nullptr ? nullptr : made_only_for_reader(norm->inputs[0], "Reshape");
  if (grouping == nullptr || grouping->output()->fact.rank() != 3) {
    return false;
  }
  Value* image = grouping->inputs[0];
  if (image->fact.rank() < 3 || image->fact.shape != node.output()->fact.shape) {
    return false;
  }
  const Dims& shape = image->fact.shape.value();
  const Dims& grouped = grouping->output()->fact.shape.value();
  if (grouped[0] != shape[0] || !grouped[1].is_constant() || grouped[1] == 0 ||
      !shape[1].is_constant() || shape[1].value() % grouped[1].value() != 0) {
    return false;
  }
  Attributes attributes = norm->attributes;
  attributes.set("num_groups", grouped[1].value());
  attributes.set(per_group_attribute, int64_t{1});
  rewrite.builder.set_origin(norm->origin);
  return rewrite.replace(rewrite.builder.add(
      "GroupNormalization", {image, norm->inputs[1], norm->inputs[2]}, attributes));
}

/// PyTorch gives that norm ones and zeros, and applies its own scale and bias after it. Those take
/// their places, if they are constants by channel.
bool fuse_into_group_norm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const bool is_scale = is_operator(node, "Mul");
  for (size_t side = 0; (is_scale || is_operator(node, "Add")) && side < 2; ++side) {
    const Node* norm = made_only_for_reader(node.inputs[side], "GroupNormalization");
    norm =
        norm != nullptr ? norm : made_only_for_reader(node.inputs[side], "InstanceNormalization");
    Value* parameter = node.inputs[1 - side];
    if (norm == nullptr || !is_by_channel(parameter, norm->inputs[0]->fact) ||
        !is_filled_with(norm->inputs[2], 0) ||
        (is_scale ? !is_filled_with(norm->inputs[1], 1)
                  : norm->attributes.flag(per_group_attribute))) {
      continue;
    }
    Builder& builder = rewrite.builder;
    builder.set_origin(norm->origin);
    Value* flat = builder.reshape(parameter, {-1});
    const Tensor& values = parameter->fact.constant.value();
    Value* zeros = builder.add(
        "Expand", {builder.scalar(values.type(), 0), builder.integers({values.size()})});
    Attributes attributes = norm->attributes;
    attributes.set(per_group_attribute, int64_t{0});
    return rewrite.replace(builder.add(
        norm->op->name,
        {norm->inputs[0], is_scale ? flat : norm->inputs[1], is_scale ? zeros : flat}, attributes));
  }
  return false;
}

/// A norm or a softmax of a half type works in float32 anyway, so casts around it add nothing.
bool drop_casts_around_rows(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const ElementType type = node.output()->fact.type;
  if (!rewrite.capabilities.fuses_regions || !is_operator(node, "Cast") || !is_half(type) ||
      node.inputs[0]->fact.type != ElementType::float32) {
    return false;
  }
  for (const char* name : {"RMSNormalization", "LayerNormalization", "Softmax", "LogSoftmax"}) {
    const Node* rows = made_only_for_reader(node.inputs[0], name);
    const Node* widening = rows == nullptr ? nullptr : made_by(rows->inputs[0], "Cast");
    if (widening != nullptr && rows->inputs.size() == 1 && widening->inputs[0]->fact.type == type) {
      rewrite.builder.set_origin(rows->origin);
      return rewrite.replace(rewrite.builder.add(name, {widening->inputs[0]}, rows->attributes));
    }
  }
  return false;
}

/// A constant scale, and then a constant bias, join the norm whose result only they read.
bool fuse_into_norm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const bool is_scale = is_operator(node, "Mul");
  const size_t slot = is_scale ? 1 : 2;
  for (size_t side = 0; (is_scale || is_operator(node, "Add")) && side < 2; ++side) {
    const Node* norm = made_only_for_reader(node.inputs[side], "LayerNormalization");
    norm = norm != nullptr ? norm : made_only_for_reader(node.inputs[side], "RMSNormalization");
    Value* parameter = node.inputs[1 - side];
    if (norm != nullptr && norm->inputs.size() <= slot && fits_rows(parameter, *norm)) {
      std::vector<Value*> inputs = norm->inputs;
      inputs.resize(slot);
      inputs.push_back(parameter);
      rewrite.builder.set_origin(norm->origin);
      return rewrite.replace(rewrite.builder.add(norm->op->name, inputs, norm->attributes));
    }
  }
  return false;
}

}  // namespace tenon
