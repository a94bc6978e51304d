// The operators that differentiation itself needs, and the standard's Gradient.

#include "ops/autodiff/gradient.h"

#include <unordered_map>

#include "ops/autodiff/backward.h"
#include "ops/autodiff/differentiate.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

/// Whether a free axis was broadcast is known only now.
void lower_sum_to_shape(Lowering& lowering) {
  View view = lowering.input(0);
  const Shape shape = lowering.output_shape();
  const int64_t added = view.rank() - std::ssize(shape);
  Integers axes;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    const int64_t size = axis < added ? 1 : shape[axis - added];
    // The node that broadcast would have said so, but nothing may need its result.
    if (view.shape[axis] != size && size != 1) {
      reject("cannot broadcast {} to {}", to_string(shape), to_string(view.shape));
    }
    if (view.shape[axis] != size) {
      axes.push_back(axis);
    }
  }
  if (!axes.empty()) {
    view = lowering.call("ReduceSum", {view, axes});
  }
  lowering.results = {lowering.recorder.reshape(view, shape)};
}

void sum_to_shape_gradient(Backward& backward) {
  backward.results[0] = expand_like(backward.builder, backward.gradient(), backward.input(0));
}

void pass_on(Lowering& lowering) {
  lowering.results = {lowering.input(0)};
}

void surrogate_shape(Inference& inference) {
  expect_shape(inference, 1, "the surrogate", inference.shape(0));
  same_shape(inference);
}

using Substitutes = std::unordered_map<const Value*, Value*>;

/// Copies the nodes that depend on the substituted values, and returns the copy of `result`.
Value* recompute(Graph& graph, Value* result, Substitutes substitutes) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes()) {
    nodes.push_back(&node);
    if (&node == result->producer) {
      break;
    }
  }
  const auto substitute = [&](Value* value) {
    return substitutes.contains(value) ? substitutes[value] : value;
  };
  for (const Node* node : nodes) {
    std::vector<Value*> inputs = node->inputs;
    std::ranges::transform(inputs, inputs.begin(), substitute);
    if (inputs == node->inputs) {
      continue;
    }
    const Node& copy = Builder(graph, graph.nodes().end(), node->origin)
                           .add_node(*node->op, inputs, node->attributes, node->outputs.size());
    for (size_t index = 0; index < copy.outputs.size(); ++index) {
      substitutes.emplace(node->outputs[index], copy.outputs[index]);
    }
  }
  return substitute(result);
}

/// If y has several elements, this is the gradient of their sum.
void import_gradient(Import& node) {
  Builder& builder = node.builder;
  const size_t named = gradient_operand_names(node.attributes).size();
  const size_t given = node.inputs.size() - named;
  const size_t variables = node.attributes.required<std::vector<std::string>>("xs").size();
  if (given + 1 != named || node.output_count > variables ||
      std::ranges::count(node.inputs, nullptr) > 0) {
    reject("it needs an input for each name in xs and zs, and at most an output for each in xs");
  }
  std::vector<Value*> sources(node.inputs.begin(), node.inputs.begin() + std::ptrdiff_t(given));
  Substitutes substitutes;
  for (size_t index = 0; index < given; ++index) {
    Value* original = node.inputs[given + index];
    require_one_type(original->fact.type, sources[index]->fact.type);
    // A formula may have taken a constant in, so one needs a stand-in as well.
    if (sources[index] != original || (index < variables && original->is_constant())) {
      sources[index] = stand_in_for(builder, sources[index]);
      substitutes[original] = sources[index];
    }
  }
  Value* y = recompute(builder.graph(), node.inputs.back(), substitutes);
  if (!is_float(y->fact.type)) {
    reject("y must hold floats, and is {}", y->fact.description());
  }
  const Seed seed{y, expand_like(builder, builder.scalar(y->fact.type, 1), y)};
  node.results = differentiate(builder.graph(), {&seed, 1}, sources);
  node.results.resize(variables);
  for (size_t index = 0; index < variables; ++index) {
    if (node.results[index] == nullptr) {
      Value* source = sources[index];
      node.results[index] = expand_like(builder, builder.scalar(source->fact.type, 0), source);
    }
  }
}

}  // namespace

std::vector<std::string> gradient_operand_names(const Attributes& attributes) {
  using Names = std::vector<std::string>;
  Names names = attributes.required<Names>("xs");
  if (attributes.has("zs")) {
    std::ranges::copy(attributes.required<Names>("zs"), std::back_inserter(names));
  }
  names.push_back(attributes.required<std::string>("y"));
  return names;
}

constexpr auto gradient_table = std::to_array<Operator>({
    {.name = gradient_operator,
     .max_inputs = variadic,
     .max_outputs = variadic,
     .attributes = "xs y zs",
     .import = import_gradient},
    {.name = stop_gradient_operator,
     .internal = true,
     .shape = same_shape,
     .lower = pass_on,
     .gradient = no_gradient},
    {.name = surrogate_operator,
     .min_inputs = 2,
     .max_inputs = 2,
     .accepts = Accepts::floats,
     .internal = true,
     .type = common_type,
     .shape = surrogate_shape,
     .lower = pass_on,
     .gradient = [](Backward& backward) { backward.results[1] = backward.gradient(); }},
    {.name = "SumToShape",
     .shape_inputs = 0b10,
     .internal = true,
     .shape = shape_from_input<1>,
     .lower = lower_sum_to_shape,
     .gradient = sum_to_shape_gradient},
});
extern constexpr OperatorTable gradient_operators = gradient_table;

}  // namespace tenon
