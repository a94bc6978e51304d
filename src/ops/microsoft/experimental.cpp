// The experimental operators that the standard dropped at opset 10 and ONNX Runtime keeps, and the
// copies between devices that it leaves in a saved model.

#include "ops/framework/inference.h"
#include "ops/framework/quantity.h"

namespace tenon {
namespace {

Quantity floats_of(Import& node) {
  if (!is_float(node.inputs[0]->fact.type)) {
    reject("it takes floats, not {}; add a Cast", name_of(node.inputs[0]->fact.type));
  }
  return {&node.builder, node.inputs[0]};
}

void import_affine(Import& node) {
  node.results = {
      (floats_of(node) * node.attributes.real("alpha", 1) + node.attributes.real("beta", 0)).value};
}

void import_scale(Import& node) {
  node.results = {(floats_of(node) * node.attributes.real("scale", 1)).value};
}

/// alpha * curve(beta * x).
void import_scaled_curve(Import& node, std::string_view curve) {
  const Quantity inner = floats_of(node) * node.attributes.required<float>("beta");
  node.results = {(inner.through(curve) * node.attributes.required<float>("alpha")).value};
}

void import_image_scaler(Import& node) {
  Builder& builder = node.builder;
  const Quantity scaled = floats_of(node) * node.attributes.real("scale", 1);
  const auto& biases = node.attributes.required<std::vector<float>>("bias");
  Value* bias = builder.constant(Tensor::from({std::ssize(biases), 1, 1}, biases));
  node.results = {biases.empty()
                      ? scaled.value
                      : add_within_shape(builder, scaled.value,
                                         builder.cast(bias, scaled.value->fact.type), "bias")};
}

/// The border is left, top, right and bottom. `scale` is a height and a width to keep instead.
void import_crop(Import& node) {
  const auto& border = node.attributes.required<Integers>("border");
  const Integers kept = node.attributes.integers("scale");
  const auto is_negative = [](int64_t size) { return size < 0; };
  if (border.size() != 4 || (!kept.empty() && kept.size() != 2) ||
      std::ranges::any_of(border, is_negative) || std::ranges::any_of(kept, is_negative)) {
    reject("border {} must be four sizes, and scale {} two or none", to_string(border),
           to_string(kept));
  }
  Value* image = node.inputs[0];
  for (const int64_t axis : {2, 3}) {
    const int64_t start = border[3 - axis];
    const int64_t cut = border[5 - axis];
    const int64_t end = cut == 0 ? std::numeric_limits<int64_t>::max() : -cut;
    image = node.builder.slice(image, axis, start,
                               kept.empty() ? end : checked_add(start, kept[axis - 2]));
  }
  node.results = {image};
}

void import_dynamic_slice(Import& node) {
  node.results = {node.builder.add("Slice", node.inputs)};
}

void pass_on(Import& node) {
  node.results = node.inputs;
}

}  // namespace

constexpr auto experimental_table = std::to_array<Operator>({
    {.name = "Affine", .attributes = "alpha beta", .import = import_affine},
    {.name = "Scale", .attributes = "scale", .import = import_scale},
    {.name = "ScaledTanh",
     .attributes = "alpha beta",
     .import = [](Import& node) { import_scaled_curve(node, "Tanh"); }},
    {.name = "ParametricSoftplus",
     .attributes = "alpha beta",
     .import = [](Import& node) { import_scaled_curve(node, "Softplus"); }},
    {.name = "ImageScaler", .attributes = "bias scale", .import = import_image_scaler},
    {.name = "Crop", .attributes = "border scale", .import = import_crop},
    {.name = "DynamicSlice", .min_inputs = 3, .max_inputs = 4, .import = import_dynamic_slice},
    {.name = "MemcpyFromHost", .import = pass_on},
    {.name = "MemcpyToHost", .import = pass_on},
    {.name = "com.microsoft.SampleOp", .import = pass_on},
});
extern constexpr OperatorTable experimental_operators = experimental_table;

}  // namespace tenon
