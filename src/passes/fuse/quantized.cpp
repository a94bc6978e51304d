// Moves what follows a quantised GEMM into it, one stage of QuantizedGemm after another.
// Biases, residuals and activations are left to epilogues.cpp.

#include "ops/quantized/quantized_gemm.h"
#include "passes/fuse/gemm_nodes.h"
#include "passes/rules.h"
#include "passes/simplify/keep_quantized.h"

namespace tenon {
namespace {

using enum ElementType;

/// A quantised GEMM on its way to a later stage.
struct Draft {
  explicit Draft(const Node& gemm)
      : node(gemm), inputs(gemm.inputs), form(*quantized_form_of(gemm)) {}

  bool replace(Rewrite& rewrite) const {
    Attributes attributes = node.attributes;
    attributes.set(QuantizedForm::attribute, std::any(form));
    return replace_with_gemm(rewrite, node, inputs, attributes);
  }

  const Node& node;
  std::vector<Value*> inputs;
  QuantizedForm form;
};

/// Of the quantised GEMM that makes `value` for one reader, if it has no activation.
std::optional<Draft> open_draft(const Value* value) {
  const Node* gemm = open_gemm(value);
  if (gemm == nullptr || quantized_form_of(*gemm) == nullptr) {
    return std::nullopt;
  }
  return Draft(*gemm);
}

/// sums + constant, by channel.
bool fuse_sum_bias(Rewrite& rewrite, Draft draft, Value* operand) {
  Value*& sum_bias = draft.inputs[QuantizedGemm::sum_bias];
  if (!draft.form.gives_sums || sum_bias != nullptr || !operand->is_constant() ||
      !is_per_channel(operand, draft.node)) {
    return false;
  }
  sum_bias = as_channel_vector(rewrite.builder, operand, draft.node);
  return draft.replace(rewrite);
}

/// GEMM * factors, by channel, before anything has been added. They need not be constant.
bool fuse_scales(Rewrite& rewrite, Draft draft, Value* operand) {
  if (operand->fact.type != float32 || draft.inputs[Epilogue::bias] != nullptr ||
      draft.inputs[Epilogue::residual] != nullptr || !is_per_channel(operand, draft.node)) {
    return false;
  }
  Builder& builder = rewrite.builder;
  Value*& scales = draft.inputs[QuantizedGemm::scales];
  Value* flat = builder.add("Reshape", {operand, builder.integers({-1})});
  scales = scales == nullptr ? flat : builder.add("Mul", {scales, flat});
  return draft.replace(rewrite);
}

/// dequantize(GEMM's quantised values) + operand, where the operand is not known to broadcast.
bool fuse_rounding(Rewrite& rewrite, const Value* dequantized, Value* operand) {
  const Node* dequantize = made_only_for_reader(dequantized, "DequantizeElements");
  const std::optional<Quantization> from = fixed_quantization(dequantize, dequantized->fact.type);
  std::optional<Draft> draft = from ? open_draft(dequantize->inputs[0]) : std::nullopt;
  const Fact& sum = rewrite.node.output()->fact;
  if (!draft || draft->form.real != dequantized->fact.type ||
      draft->inputs[Epilogue::residual] != nullptr ||
      operand->fact.rank() != dequantized->fact.rank() || known_to_broadcast(operand->fact, sum) ||
      known_to_broadcast(dequantized->fact, sum)) {
    return false;
  }
  draft->form.rounding = {std::exchange(draft->form.output, std::nullopt).value(), *from};
  draft->inputs[Epilogue::residual] = operand;
  return draft->replace(rewrite);
}

/// A GEMM whose residual is dequantised reads the quantised values instead.
bool fuse_residual_quants(Rewrite& rewrite) {
  const Node* dequantize = made_by(rewrite.node.inputs[Epilogue::residual], "DequantizeElements");
  Draft draft(rewrite.node);
  if (draft.form.residual) {
    return false;
  }
  draft.form.residual = fixed_quantization(dequantize, draft.form.real);
  if (!draft.form.residual) {
    return false;
  }
  draft.inputs[Epilogue::residual] = dequantize->inputs[0];
  return draft.replace(rewrite);
}

bool fuse_cast(Rewrite& rewrite) {
  std::optional<Draft> draft = open_draft(rewrite.node.inputs[0]);
  if (!draft || !draft->form.gives_sums || rewrite.node.output()->fact.type != float32) {
    return false;
  }
  draft->form.gives_sums = false;
  return draft->replace(rewrite);
}

bool fuse_output_quants(Rewrite& rewrite) {
  const Value* result = rewrite.node.inputs[0];
  if (result->uses != 1 || result->producer == nullptr ||
      quantized_form_of(*result->producer) == nullptr) {
    return false;
  }
  Draft draft(*result->producer);
  if (result->fact.type != draft.form.real) {
    return false;
  }
  draft.form.output = fixed_quantization(&rewrite.node, draft.form.real,
                                         draft.inputs[0]->fact.type == float8e4m3fn);
  return draft.form.output && draft.replace(rewrite);
}

}  // namespace

bool fuse_into_quantized_gemm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (quantized_form_of(node) != nullptr) {
    return fuse_residual_quants(rewrite);
  }
  if (is_operator(node, "Cast")) {
    return fuse_cast(rewrite);
  }
  if (is_operator(node, "QuantizeElements")) {
    return fuse_output_quants(rewrite);
  }
  const bool adds = is_operator(node, "Add");
  for (size_t side = 0; (adds || is_operator(node, "Mul")) && side < 2; ++side) {
    Value* operand = node.inputs[1 - side];
    if (const std::optional<Draft> draft = open_draft(node.inputs[side])) {
      if ((adds ? fuse_sum_bias : fuse_scales)(rewrite, *draft, operand)) {
        return true;
      }
    } else if (adds && fuse_rounding(rewrite, node.inputs[side], operand)) {
      return true;
    }
  }
  return false;
}

}  // namespace tenon
