// Operators that read their inputs' sizes and not their elements.

#include "ops/shape/shape.h"

#include "ops/framework/inference.h"

namespace tenon {
namespace {

ElementType int64_type(const Inference& /*inference*/) {
  return ElementType::int64;
}

void shape_shape(Inference& inference) {
  const Dims& dims = inference.shape(0);
  const int64_t rank = inference.rank(0);
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t axis = inference.attributes.integer(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound("start", 0);
  const int64_t end = std::max(bound("end", rank), start);
  inference.set_shape({end - start});
  inference.set_elements(Dims(dims.begin() + start, dims.begin() + end));
}

void size_shape(Inference& inference) {
  inference.set_shape({});
  inference.set_elements(Dims{product(inference.shape(0))});
}

void sizes_shape(Inference& inference) {
  const auto& formula = *inference.attributes.attached<SizesFormula>(SizesFormula::attribute);
  inference.set_shape(Dims(formula.shape.begin(), formula.shape.end()));
  const auto is_fixed = [](const Fact* input) { return input->fixed_shape().has_value(); };
  if (!std::ranges::all_of(inference.inputs, is_fixed)) {
    inference.set_elements(formula.elements);
    return;
  }
  const auto size_of_axis = [&](InputAxis source) {
    const auto found = std::ranges::find(formula.graph_inputs, source.input);
    return inference.shape(found - formula.graph_inputs.begin())[source.axis].value();
  };
  Dims values;
  for (const Dim& element : formula.elements) {
    values.emplace_back(element.evaluate(size_of_axis));
  }
  inference.set_elements(std::move(values));
}

}  // namespace

Value* add_sizes(Builder& builder, const Shape& shape, const Dims& elements) {
  std::set<size_t> sources;
  std::string key = to_string(shape);
  for (const Dim& element : elements) {
    if (!element.collect_inputs(sources)) {
      return nullptr;
    }
    key += element.key() + ";";
  }
  std::vector<Value*> inputs;
  inputs.reserve(sources.size());
  for (const size_t source : sources) {
    inputs.push_back(builder.graph().inputs()[source]);
  }
  if (inputs.empty()) {
    return builder.constant(Tensor::from(shape, as_constants(elements).value()));
  }
  // The key is what eliminate_common_subexpressions() compares.
  Attributes attributes = {{"key", key}};
  attributes.set(SizesFormula::attribute,
                 std::any(SizesFormula{shape, elements, {sources.begin(), sources.end()}}));
  return builder.add("Sizes", inputs, attributes);
}

constexpr auto shape_table = std::to_array<Operator>({
    {.name = "Shape",
     .attributes = "start end",
     .reads_only_shapes = true,
     .type = int64_type,
     .shape = shape_shape},
    {.name = "Size", .reads_only_shapes = true, .type = int64_type, .shape = size_shape},
    {.name = "Sizes",
     .reads_only_shapes = true,
     .internal = true,
     .type = int64_type,
     .shape = sizes_shape},
});
extern constexpr OperatorTable shape_operators = shape_table;

}  // namespace tenon
