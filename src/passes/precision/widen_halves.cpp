// For a back end with no arithmetic in the half types: steps work in float32 and hand float32 on,
// so a value is rounded to its half type only where the file casts it, or where a step or an output
// needs that type.

#include "ops/framework/formula.h"
#include "passes/rules.h"

namespace tenon {
namespace {

using enum ElementType;

/// Marks a Cast that only restores a value's type, so that readers may look past it.
constexpr std::string_view lazy_attribute = "lazy";

const Node* lazy_cast(const Value* value) {
  const Node* cast = made_by(value, "Cast");
  return cast != nullptr && cast->attributes.has(lazy_attribute) ? cast : nullptr;
}

/// Those whose result has the type of their inputs, and means the same in a wider one.
bool gains_by_widening(const Node& node) {
  const Traits traits = traits_of(node);
  if (traits.widening == Widening::always) {
    return true;
  }
  const auto is_half_input = [](const Value* input) {
    return input != nullptr && is_half(input->fact.type);
  };
  const auto is_wide = [&](const Value* input) {
    return !is_half_input(input) || lazy_cast(input) != nullptr;
  };
  if (traits.widening == Widening::in_chain) {
    return std::ranges::all_of(node.inputs, is_wide) && lazy_cast(node.inputs[0]) != nullptr;
  }
  return node.op->formula != nullptr && !traits.converts &&
         std::ranges::any_of(node.inputs, lazy_cast);
}

}  // namespace

Value* narrow_lazily(Builder& builder, Value* wide, ElementType type) {
  if (type == float32) {
    return wide;
  }
  Attributes attributes = {{"to", static_cast<int64_t>(type)}};
  attributes.set(lazy_attribute, int64_t{1});
  return builder.add("Cast", {wide}, attributes);
}

bool widen_halves(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const ElementType type = node.output()->fact.type;
  if (is_operator(node, "Cast") && type == float32 && lazy_cast(node.inputs[0]) != nullptr) {
    return rewrite.replace(lazy_cast(node.inputs[0])->inputs[0]);
  }
  if (!is_half(type) || !gains_by_widening(node)) {
    return false;
  }
  Builder& builder = rewrite.builder;
  std::vector<Value*> inputs = node.inputs;
  for (Value*& input : inputs) {
    if (input != nullptr && is_half(input->fact.type)) {
      input = builder.cast(input, float32);
    }
  }
  const Node& wide = builder.add_node(*node.op, inputs, node.attributes, node.outputs.size());
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    const ElementType own = node.outputs[index]->fact.type;
    Value* result = wide.outputs[index];
    rewrite.replace(is_half(own) ? narrow_lazily(builder, result, own) : result, index);
  }
  return true;
}

}  // namespace tenon
