// Casts between numbers, to and from text, and of bits.

#include <cctype>
#include <cmath>

#include "base/text/number_text.h"
#include "base/text/text.h"
#include "ops/elementwise/conversion.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/formula.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

using enum ElementType;

ElementType target_of(const Attributes& attributes) {
  return element_type_from_onnx(attributes.required<int64_t>("to"));
}

/// Opset 1 named the type instead of numbering it.
ElementType type_named(std::string name) {
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  name = name == "float" ? "float32" : name;
  name = name == "double" ? "float64" : name;
  for (const ElementType type : all_element_types()) {
    if (name_of(type) == name) {
      return type;
    }
  }
  fail(ErrorCode::invalid_graph, "{} is not an element type", in_quotes(name));
}

/// What text is read as, on its way to `type`.
ElementType parsed_type(ElementType type) {
  if (is_integer(type)) {
    return type == uint64 ? uint64 : int64;
  }
  return type == float32 ? float32 : float64;
}

void add_cast(Import& node, ElementType type) {
  Value* value = node.inputs[0];
  const ElementType from = value->fact.type;
  if (from != type && (is_complex(from) || is_complex(type))) {
    reject("cannot cast {} to {}", name_of(from), name_of(type));
  }
  if (from != type && (from == string || type == string)) {
    const ElementType next = type == string ? string : parsed_type(type);
    value = node.builder.add("CastText", {value}, {{"to", static_cast<int64_t>(next)}});
  }
  if (value->fact.type != type) {
    node.attributes.set("to", static_cast<int64_t>(type));
    value = node.builder.add("Cast", {value}, node.attributes);
  }
  node.results = {value};
}

void import_cast(Import& node) {
  add_cast(node, node.opset < 6 ? type_named(node.attributes.required<std::string>("to"))
                                : target_of(node.attributes));
}

void import_cast_like(Import& node) {
  add_cast(node, node.inputs[1]->fact.type);
}

/// To float8e8m0. The standard leaves negative numbers open, and they count by their magnitude.
Term cast_to_power_of_two(Term term, const Attributes& attributes) {
  const Term x = apply(Opcode::abs, cast(term, float64));
  const Limits limits = limits_of(float8e8m0);
  const Term lowest = x.constant(limits.lowest);
  const Term held = clamp(x, lowest, x.constant(limits.highest));
  Term power = cast(cast(held, float8e8m0), float64);
  const std::string mode = attributes.text("round_mode", "up");
  if (mode == "up") {
    power = select(power < held, power * 2, power);
  } else if (mode == "down") {
    power = select(held < power, power * 0.5, power);
  } else if (mode != "nearest") {
    reject("round_mode is {}, and must be up, down or nearest", in_quotes(mode));
  }
  if (!attributes.flag("saturate", true)) {
    power = select(apply(Opcode::equal, x, held), power, x.constant(std::nan("")));
  }
  return cast(power, float8e8m0);
}

Term cast_formula(Formula& formula) {
  const Attributes& attributes = formula.node.attributes;
  const ElementType type = target_of(attributes);
  const Term x = formula.stored(0);
  if (type == float8e8m0) {
    return cast_to_power_of_two(x, attributes);
  }
  return attributes.flag("saturate", true) ? cast_saturating(x, type) : cast(x, type);
}

ElementType target_type(const Inference& inference) {
  return target_of(inference.attributes);
}

void cast_text(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  const ElementType type = computation.output_type();
  computation.results = {type == string ? print_numbers(input) : parse_numbers(input, type)};
}

ElementType bit_cast_type(const Inference& inference) {
  const ElementType from = inference.input(0).type;
  const ElementType to = target_of(inference.attributes);
  if (from == string || to == string || bits_of(from) != bits_of(to)) {
    reject("cannot read the bits of {} as {}; both must be numbers of one width", name_of(from),
           name_of(to));
  }
  return to;
}

void lower_bit_cast(Lowering& lowering) {
  View view = lowering.input(0);
  view.type = lowering.output_type();
  lowering.results = {view};
}

void refine_cast(const Node& node, Traits& traits) {
  const ElementType from = node.inputs[0]->fact.type;
  const bool may_count = is_integer(from) && width_of(from) > 1 && from != ElementType::int16;
  traits.growth = may_count ? Growth::grows : Growth::steady;
}

}  // namespace

constexpr auto cast_table = std::to_array<Operator>({
    {.name = "Cast",
     .attributes = "to saturate round_mode",
     .traits = {.converts = true, .folds_cheaply = true},
     .import = import_cast,
     .formula = cast_formula,
     .refine_traits = refine_cast},
    {.name = "CastLike",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "saturate round_mode",
     .import = import_cast_like},
    {.name = "CastText",
     .internal = true,
     .type = target_type,
     .shape = same_shape,
     .compute = cast_text},
    {.name = "BitCast",
     .attributes = "to",
     .type = bit_cast_type,
     .shape = same_shape,
     .lower = lower_bit_cast},
});
extern constexpr OperatorTable cast_operators = cast_table;

}  // namespace tenon
