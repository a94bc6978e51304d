// Keeps the values of a quantised graph in bytes. A quantiser wraps each operator in
// DequantizeLinear and QuantizeLinear, even one that only moves elements. These rules bring such a
// pair together, so that it cancels or becomes a table. None changes a bit of any result.

#include "passes/simplify/keep_quantized.h"

#include "passes/rules.h"

namespace tenon {
namespace {

using enum ElementType;

Value* repeat_on(Builder& builder, const Node& conversion, Value* operand) {
  std::vector<Value*> inputs = conversion.inputs;
  inputs[0] = operand;
  return builder.add_node(*conversion.op, inputs, conversion.attributes, 1).output();
}

const Node* fixed_dequantizer_of(const Value* value) {
  const Node* node = made_by(value, "DequantizeElements");
  return fixed_quantization(node) && !node->inputs[0]->is_constant() ? node : nullptr;
}

/// A scale is positive, so it keeps the order. No window may lie wholly in the padding.
bool picks_largest(const Node& node) {
  if (!is_operator(node, "MaxPool") || node.outputs.size() != 1) {
    return false;
  }
  const Integers& sizes = node.attributes.required<Integers>("kernel_shape");
  const auto are_under = [&](std::string_view name, int64_t bound) {
    return std::ranges::all_of(node.attributes.integers(name, {}),
                               [&](int64_t n) { return n < bound; });
  };
  return !sizes.empty() && are_under("dilations", 2) && are_under("pads", std::ranges::min(sizes));
}

/// move(dequantize(q)) becomes dequantize(move(q)).
bool sink_dequantize(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* dequantize = fixed_dequantizer_of(node.input(0));
  if (dequantize == nullptr ||
      (traits_of(node).moved_inputs.bits != InputSet::only(0).bits && !picks_largest(node))) {
    return false;
  }
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = dequantize->inputs[0];
  const Node& moved =
      rewrite.builder.add_node(*node.op, inputs, node.attributes, node.outputs.size());
  for (size_t index = 0; index < moved.outputs.size(); ++index) {
    // Replacing the last output that is read ends the node.
    if (!node.dead && node.outputs[index]->uses > 0) {
      rewrite.replace(repeat_on(rewrite.builder, *dequantize, moved.outputs[index]), index);
    }
  }
  return true;
}

/// quantize(move(x, ...)) becomes move(quantize(x), ...), for a view or a join. Those drop no
/// element, so no more are quantised than before.
bool hoist_quantize(Rewrite& rewrite) {
  const Value* moved = rewrite.node.inputs[0];
  const Node* mover = moved->producer;
  if (mover == nullptr || moved->uses != 1) {
    return false;
  }
  const Traits traits = traits_of(*mover);
  if (!traits.moved_inputs.contains(traits.role == Role::view ? 0 : 1)) {
    return false;
  }
  std::vector<Value*> inputs = mover->inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (traits.moved_inputs.contains(index)) {
      inputs[index] = repeat_on(rewrite.builder, rewrite.node, inputs[index]);
    }
  }
  rewrite.builder.set_origin(mover->origin);
  return rewrite.replace(
      rewrite.builder.add_node(*mover->op, inputs, mover->attributes, 1).output());
}

}  // namespace

bool lacks_zero(const Node& node) {
  const Value* zero = node.input(2);
  return zero == nullptr || (zero->is_constant() &&
                             std::ranges::all_of(elements_of<double>(zero->fact.constant.value()),
                                                 [](double value) { return value == 0; }));
}

std::optional<Quantization> fixed_quantization(const Node* node, ElementType real,
                                               bool takes_float8) {
  if (node == nullptr) {
    return std::nullopt;
  }
  const bool quantizes = is_operator(*node, "QuantizeElements");
  const ElementType quants = (quantizes ? node->output() : node->inputs[0])->fact.type;
  const ElementType reals = (quantizes ? node->inputs[0] : node->output())->fact.type;
  const auto number = [&](size_t index, double fallback) {
    const Value* parameter = node->input(index);
    return parameter == nullptr ? fallback : scalar_beside(parameter, node->inputs[0]);
  };
  const std::optional<double> scale = number(1, 1);
  const std::optional<double> zero = number(2, 0);
  const int64_t precision = node->attributes.integer("precision", 0);
  const auto is_real = [&](ElementType type) { return type == real || type == float32; };
  const bool has_types = reals == real &&
                         (node->input(1) == nullptr || is_real(node->inputs[1]->fact.type)) &&
                         (precision == 0 || is_real(element_type_from_onnx(precision)));
  const bool is_byte = quants == int8 || quants == uint8 ||
                       (takes_float8 && quants == float8e4m3fn && lacks_zero(*node) &&
                        node->attributes.flag("saturate", true));
  const bool is_tame = scale && *scale > 1e-30 && *scale < 1e30;
  if (!is_byte || !has_types || !is_tame || !zero) {
    return std::nullopt;
  }
  return Quantization{quants, static_cast<float>(*scale), static_cast<int>(*zero)};
}

bool keep_quantized(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!rewrite.capabilities.has_quantized_gemm) {
    return false;
  }
  if (!is_operator(node, "QuantizeElements")) {
    return sink_dequantize(rewrite);
  }
  const std::optional<Quantization> to = fixed_quantization(&node);
  if (!to) {
    return false;
  }
  const Node* dequantize = fixed_dequantizer_of(node.inputs[0]);
  return fixed_quantization(dequantize) == to ? rewrite.replace(dequantize->inputs[0])
                                              : hoist_quantize(rewrite);
}

/// Each element-wise reader of dequantised values gets a conversion of its own to fuse with, so
/// that only the bytes are stored.
bool repeat_dequantize(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!rewrite.capabilities.has_quantized_gemm || node.op->formula == nullptr) {
    return false;
  }
  std::vector<Value*> inputs = node.inputs;
  for (Value*& input : inputs) {
    if (const Node* dequantize = fixed_dequantizer_of(input);
        dequantize != nullptr && input->uses > 1) {
      input = repeat_on(rewrite.builder, *dequantize, dequantize->inputs[0]);
    }
  }
  return inputs != node.inputs &&
         rewrite.replace(rewrite.builder.add_node(*node.op, inputs, node.attributes, 1).output());
}

}  // namespace tenon
