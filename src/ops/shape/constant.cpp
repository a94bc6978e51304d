// Operators that make a tensor from nothing or from a few numbers, or hand their input on.

#include <cmath>

#include "ops/framework/builder.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

Tensor constant_value(const Attributes& attributes) {
  if (attributes.has("value_float")) {
    return Tensor::from<float>({}, {attributes.required<float>("value_float")});
  }
  if (attributes.has("value_int")) {
    return Tensor::from<int64_t>({}, {attributes.required<int64_t>("value_int")});
  }
  if (attributes.has("value_floats")) {
    const auto& values = attributes.required<std::vector<float>>("value_floats");
    return Tensor::from({std::ssize(values)}, values);
  }
  if (attributes.has("value_ints")) {
    const auto& values = attributes.required<Integers>("value_ints");
    return Tensor::from({std::ssize(values)}, values);
  }
  if (attributes.has("value_string")) {
    return Tensor::from_strings({}, std::vector{attributes.required<std::string>("value_string")});
  }
  if (attributes.has("value_strings")) {
    const auto& values = attributes.required<std::vector<std::string>>("value_strings");
    return Tensor::from_strings({std::ssize(values)}, values);
  }
  return attributes.required<Tensor>(attributes.has("sparse_value") ? "sparse_value" : "value");
}

void import_constant(Import& node) {
  node.results = {node.builder.constant(constant_value(node.attributes))};
}

void import_constant_of_shape(Import& node) {
  Builder& builder = node.builder;
  Value* fill = node.attributes.has("value")
                    ? builder.constant(node.attributes.required<Tensor>("value"))
                    : builder.scalar(ElementType::float32, 0);
  Value* scalar = builder.add("Reshape", {fill, builder.integers({})});
  node.results = {builder.add("Expand", {scalar, node.inputs[0]})};
}

void import_identity(Import& node) {
  node.results = {node.inputs[0]};
}

Dim float_range_length(const Inference& inference) {
  const std::optional<double> start = inference.input(0).scalar();
  const std::optional<double> limit = inference.input(1).scalar();
  const std::optional<double> delta = inference.input(2).scalar();
  if (!start || !limit || !delta) {
    return Dim::unknown_size();
  }
  const double length = std::ceil((*limit - *start) / *delta);
  if (std::isnan(length) || length > 1e18) {
    reject("a range from {} to {} in steps of {} has no end", *start, *limit, *delta);
  }
  return static_cast<int64_t>(std::max(length, 0.0));
}

void range_shape(Inference& inference) {
  for (size_t index = 0; index < 3; ++index) {
    if (known_to_differ(product(inference.shape(index)), 1)) {
      reject("input {} must be one number, and is {}", index, inference.input(index).description());
    }
  }
  if (inference.input(2).scalar() == 0) {
    reject("its step is 0");
  }
  if (is_float(inference.input(0).type)) {
    inference.set_shape({float_range_length(inference)});
    return;
  }
  const std::optional<Dims> start = inference.elements(0);
  const std::optional<Dims> limit = inference.elements(1);
  const std::optional<Dims> delta = inference.elements(2);
  if (!start || !limit || !delta) {
    inference.set_shape({Dim::unknown_size()});
    return;
  }
  const Dim length = max(floor_div(start->at(0) - limit->at(0), delta->at(0)) * -1, 0);
  inference.set_shape({length});
  if (length.is_constant() && length.value() <= max_tracked_elements) {
    Dims elements;
    for (int64_t index = 0; index < length.value(); ++index) {
      elements.push_back(start->at(0) + delta->at(0) * index);
    }
    inference.set_elements(elements);
  }
}

void lower_range(Lowering& lowering) {
  const ElementType type = lowering.output_type();
  // Integers wrap on the way to a result that fits, so int32 needs nothing wider.
  const ElementType whole = type == ElementType::int32 ? type : ElementType::int64;
  const ElementType wide = is_float(type) ? ElementType::float64 : whole;
  Program program;
  const Term start = cast(load_input(program, 0, type), wide);
  const Term delta = cast(load_input(program, 1, type), wide);
  const Term position = cast(load_position(program), wide);
  const Term value = cast(start + position * delta, type);
  lowering.results = {lowering.recorder.compute(std::make_shared<const Program>(finish(value)),
                                                {lowering.input(0), lowering.input(2)},
                                                lowering.output_shape())};
}

}  // namespace

constexpr auto constant_table = std::to_array<Operator>({
    {.name = "Constant",
     .min_inputs = 0,
     .max_inputs = 0,
     .attributes = "value value_float value_floats value_int value_ints value_string value_strings "
                   "sparse_value",
     .import = import_constant},
    {.name = "ConstantOfShape", .attributes = "value", .import = import_constant_of_shape},
    {.name = "Identity", .import = import_identity},
    {.name = "Range",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "stash_type",
     .accepts = Accepts::numbers,
     .shape_inputs = 0b111,
     .traits = {.growth = Growth::grows, .exact_inputs = InputSet::from(0)},
     .type = common_type,
     .shape = range_shape,
     .lower = lower_range},
});
extern constexpr OperatorTable constant_operators = constant_table;

}  // namespace tenon
