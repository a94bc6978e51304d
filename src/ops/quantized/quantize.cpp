// To and from linearly quantised values. With one scale for a whole tensor, both directions are
// plain element-wise operators, and fuse with their neighbours.

#include "ops/elementwise/conversion.h"
#include "ops/framework/formula.h"
#include "ops/framework/lowering.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

using enum ElementType;

constexpr size_t scale_input = 1;
constexpr size_t zero_input = 2;

ElementType type_attribute(const Attributes& attributes, std::string_view name,
                           ElementType fallback) {
  const int64_t number = attributes.integer(name, 0);
  return number == 0 ? fallback : element_type_from_onnx(number);
}

ElementType output_type(const Attributes& attributes) {
  return type_attribute(attributes, "output_dtype", undefined);
}

/// x / scale, rounded as that division is in `precision`.
Term divide_in(Term x, Term scale, ElementType precision) {
  if (is_half(precision)) {
    const Term dividend = cast(cast(x, precision), float32);
    return cast(cast(dividend / cast(cast(scale, precision), float32), precision), float32);
  }
  // An integer scale still gives a true quotient.
  const ElementType wide = precision == float64 || is_integer(precision) ? float64 : float32;
  const Term dividend = cast(x, wide);
  return dividend / cast(scale, wide);
}

Term quantize_formula(Formula& formula) {
  const Attributes& attributes = formula.node.attributes;
  const ElementType type = output_type(attributes);
  Term x = formula.stored(0);
  if (formula.has(scale_input)) {
    const Term scale = formula.stored(scale_input);
    x = divide_in(x, scale, type_attribute(attributes, "precision", scale.type()));
  }
  x = is_integer(type) ? apply(Opcode::round, x) : x;
  if (formula.has(zero_input)) {
    const Term zero_point = formula.stored(zero_input);
    require_one_type(type, zero_point.type());
    x = x + cast(zero_point, x.type());
  }
  if (is_float(type)) {
    return attributes.flag("saturate", true) ? cast_saturating(x, type) : cast(x, type);
  }
  const Limits limits = limits_of(type);
  const Term lowest = x.constant(limits.lowest);
  return cast(clamp(x, lowest, x.constant(limits.highest)), type);
}

/// The scale may be left out.
Term dequantize_formula(Formula& formula) {
  const ElementType type = output_type(formula.node.attributes);
  const Term quants = formula.stored(0);
  const ElementType exact = quants.type() == int32 ? int32 : float32;
  Term x = cast(quants, exact);
  if (formula.has(zero_input)) {
    const Term zero_point = formula.stored(zero_input);
    require_one_type(quants.type(), zero_point.type());
    x = x - cast(zero_point, exact);
  }
  x = cast(x, float32);
  return cast(formula.has(scale_input) ? x * cast(formula.stored(scale_input), float32) : x, type);
}

bool is_quantized(ElementType type) {
  return is_narrow(type) ? type != float8e8m0 : is_integer(type) && bits_of(type) <= 16;
}

void require_real(const Value* value) {
  if (!is_float(value->fact.type) && value->fact.type != int32) {
    reject("it takes floats, not {}; add a Cast", name_of(value->fact.type));
  }
}

/// Replaces the node by the element-wise operator `name` if its parameters are single numbers.
void simplify_per_tensor(Import& node, std::string_view name) {
  node.inputs.resize(3);
  for (const size_t index : {scale_input, zero_input}) {
    node.inputs[index] = scalar_if_single(node.builder, node.inputs[index]);
    if (node.inputs[index] != nullptr && node.inputs[index]->fact.rank() != 0) {
      return;
    }
  }
  node.results = {node.builder.add(name, node.inputs, node.attributes)};
}

void import_quantize(Import& node) {
  require_real(node.inputs[0]);
  require_real(node.inputs[scale_input]);
  const Value* zero_point = node.input(zero_input);
  const ElementType type = type_attribute(node.attributes, "output_dtype",
                                          zero_point != nullptr ? zero_point->fact.type : uint8);
  if (!is_quantized(type)) {
    reject("it cannot quantise to {}", name_of(type));
  }
  node.attributes.set("output_dtype", static_cast<int64_t>(type));
  simplify_per_tensor(node, "QuantizeElements");
}

void import_dequantize(Import& node) {
  if (const ElementType quants = node.inputs[0]->fact.type;
      !is_quantized(quants) && quants != int32) {
    reject("it cannot dequantise {}", name_of(quants));
  }
  require_real(node.inputs[scale_input]);
  const ElementType scale = node.inputs[scale_input]->fact.type;
  const ElementType type =
      type_attribute(node.attributes, "output_dtype", is_narrow(scale) ? float32 : scale);
  if (!is_float(type) || is_narrow(type)) {
    reject("it cannot dequantise to {}", name_of(type));
  }
  node.attributes.set("output_dtype", static_cast<int64_t>(type));
  simplify_per_tensor(node, "DequantizeElements");
}

/// The shape of a scale or zero point that has more than one element.
Dims parameter_shape(const Inference& inference) {
  Dims shape = inference.shape(0);
  const int64_t axis = axis_of(inference, 1);
  const int64_t block = inference.attributes.integer("block_size", 0);
  if (block < 0) {
    reject("block_size is {}, and must not be negative", block);
  }
  if (block == 0) {
    return {shape[axis]};
  }
  shape[axis] = floor_div(shape[axis] * -1, block) * -1;
  return shape;
}

void check_parameters(Inference& inference) {
  for (const size_t index : {scale_input, zero_input}) {
    if (!inference.has(index) || !known_to_differ(product(inference.shape(index)), 1)) {
      continue;
    }
    const Dims wanted = parameter_shape(inference);
    const auto fits = [](const Dim& left, const Dim& right) {
      return !known_to_differ(left, right);
    };
    if (!std::ranges::equal(inference.shape(index), wanted, fits)) {
      reject("its {} is {}, and for {} must be one number or have the shape {}",
             index == scale_input ? "scale" : "zero point", inference.input(index).description(),
             inference.input(0).description(), to_string(wanted));
    }
  }
  same_shape(inference);
}

/// `view` with `axis` cut into [count, length].
View split_axis(View view, int64_t axis, int64_t count, int64_t length) {
  view.shape[axis] = count;
  view.shape.insert(view.shape.begin() + axis + 1, length);
  view.strides.insert(view.strides.begin() + axis, view.strides[axis] * length);
  return view;
}

/// Makes a scale or zero point broadcast against the first input, whose axis is cut into blocks if
/// `is_split`.
View spread(const Lowering& lowering, size_t index, bool is_split) {
  Recorder& recorder = lowering.recorder;
  const View parameter = lowering.input(index);
  if (!parameter.is_present() || parameter.size() == 1) {
    return reinterpret(parameter, {});
  }
  const Shape shape = lowering.output_shape();
  const int64_t axis = resolve_axis(lowering.attributes().integer("axis", 1), std::ssize(shape));
  const int64_t block = lowering.attributes().integer("block_size", 0);
  if (block == 0) {
    Shape column(shape.size() - axis, 1);
    column[0] = shape[axis];
    return recorder.reshape(parameter, column);
  }
  if (is_split) {
    return split_axis(parameter, axis, parameter.shape[axis], 1);
  }
  Integers blocks(shape[axis]);
  for (int64_t position = 0; position < shape[axis]; ++position) {
    blocks[position] = position / block;
  }
  return lowering.call("Gather", {parameter, blocks}, {{"axis", axis}});
}

void lower_along_axis(Lowering& lowering, std::string_view name) {
  View x = lowering.input(0);
  const int64_t block = lowering.attributes().integer("block_size", 0);
  bool is_split = false;
  if (block > 0 && x.rank() < max_rank && lowering.input(scale_input).size() > 1) {
    const int64_t axis = resolve_axis(lowering.attributes().integer("axis", 1), x.rank());
    is_split = x.shape[axis] % block == 0;
    x = is_split ? split_axis(x, axis, x.shape[axis] / block, block) : x;
  }
  const View scale = spread(lowering, scale_input, is_split);
  const View result = lowering.call(name, {x, scale, spread(lowering, zero_input, is_split)},
                                    lowering.attributes());
  lowering.results = {lowering.recorder.reshape(result, lowering.output_shape())};
}

ElementType stated_type(const Inference& inference) {
  return output_type(inference.attributes);
}

void import_dynamic_quantize(Import& node) {
  // ONNX Runtime's quantiser leaves a float16 model's activations as they are.
  Value* x = node.inputs[0];
  const auto [quants, scale, zero_point] = quantize_dynamically(
      node.builder,
      x->fact.type == ElementType::float16 ? node.builder.cast(x, ElementType::float32) : x);
  node.results = {quants, node.builder.cast(scale, x->fact.type), zero_point};
  node.results.resize(node.output_count);
}

}  // namespace

constexpr auto quantize_table = std::to_array<Operator>({
    {.name = "QuantizeLinear",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "axis block_size output_dtype precision saturate",
     .traits = {.is_marker = true},
     .import = import_quantize,
     .type = stated_type,
     .shape = check_parameters,
     .lower = [](Lowering& lowering) { lower_along_axis(lowering, "QuantizeElements"); }},
    {.name = "DequantizeLinear",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "axis block_size output_dtype",
     .traits = {.is_marker = true},
     .import = import_dequantize,
     .type = stated_type,
     .shape = check_parameters,
     .lower = [](Lowering& lowering) { lower_along_axis(lowering, "DequantizeElements"); }},
    {.name = "DynamicQuantizeLinear", .max_outputs = 3, .import = import_dynamic_quantize},
    // The first two, with parameters that broadcast.
    {.name = "QuantizeElements",
     .internal = true,
     .traits = {.converts = true},
     .formula = quantize_formula},
    {.name = "DequantizeElements",
     .internal = true,
     .traits = {.converts = true},
     .formula = dequantize_formula},
});
extern constexpr OperatorTable quantize_operators = quantize_table;

}  // namespace tenon
