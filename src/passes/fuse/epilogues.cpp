// Moves what follows a MatMul or a Conv into it: a scale into its weights, and a bias, a residual
// and an activation into its epilogue. BatchNormalization is a scale and a bias by now.

#include "ops/framework/formula.h"
#include "ops/linalg/epilogue.h"
#include "ops/quantized/quantized_gemm.h"
#include "passes/fuse/gemm_nodes.h"
#include "passes/rules.h"

namespace tenon {
namespace {

const Node* open_float_gemm(const Value* value) {
  return is_float(value->fact.type) && !is_narrow(value->fact.type) ? open_gemm(value) : nullptr;
}

/// Clip's bounds, if they are constants that a float32 holds exactly.
std::optional<Epilogue> bounds_of_clip(const Node& clip) {
  Epilogue epilogue;
  for (const auto& [index, bound] : {std::pair(1, &epilogue.low), std::pair(2, &epilogue.high)}) {
    if (clip.input(index) == nullptr) {
      continue;
    }
    const std::optional<double> value = scalar_beside(clip.inputs[index], clip.inputs[0]);
    if (!value || static_cast<float>(*value) != *value) {
      return std::nullopt;
    }
    *bound = static_cast<float>(*value);
  }
  return epilogue;
}

std::optional<Epilogue> as_epilogue(const Node& node) {
  if (is_operator(node, "Relu")) {
    return Epilogue{.low = 0};
  }
  if (is_operator(node, "Clip")) {
    return bounds_of_clip(node);
  }
  // Any other operator must be one of the opcodes from tanh to gelu_tanh, applied to its input.
  if (node.inputs.size() != 1 || node.output()->fact.type != node.inputs[0]->fact.type) {
    return std::nullopt;
  }
  std::vector<Opcode> opcodes;
  const SharedProgram program = program_of(node);
  for (const Instruction& instruction : program->instructions) {
    if (instruction.opcode != Opcode::input && instruction.opcode != Opcode::cast) {
      opcodes.push_back(instruction.opcode);
    }
  }
  if (opcodes.size() != 1 || opcodes[0] < Opcode::tanh || opcodes[0] > Opcode::gelu_tanh) {
    return std::nullopt;
  }
  return Epilogue{.function = opcodes[0]};
}

bool varies_along_last_axis_only(const Tensor& tensor) {
  return tensor.shape().empty() || tensor.size() == tensor.shape().back();
}

}  // namespace

/// GEMM * constant, by channel. The weights must be a constant that only this GEMM reads, and
/// not of a half type, where scaling could overflow or lose them; there must be no residual.
bool fuse_scale_into_gemm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  for (size_t side = 0; is_operator(node, "Mul") && side < 2; ++side) {
    const Node* gemm = open_float_gemm(node.inputs[side]);
    Value* operand = node.inputs[1 - side];
    if (gemm == nullptr || !operand->is_constant() || !is_per_channel(operand, *gemm)) {
      continue;
    }
    std::vector<Value*> inputs = all_inputs(*gemm);
    Value* weights = inputs[1];
    if (!weights->is_constant() || weights->uses != 1 || !is_float(weights->fact.type) ||
        width_of(weights->fact.type) < 4 || inputs[Epilogue::residual] != nullptr ||
        !std::ranges::all_of(elements_of<double>(operand->fact.constant.value()),
                             is_safe_to_fold)) {
      continue;
    }
    Builder& builder = rewrite.builder;
    Value* factors = as_channel_vector(builder, operand, *gemm);
    Value* aligned = builder.align_to_axis(factors, weights, channel_axis_of_weights(*gemm));
    inputs[1] = builder.add("Mul", {weights, aligned});
    if (inputs[Epilogue::bias] != nullptr) {
      inputs[Epilogue::bias] = builder.add("Mul", {inputs[Epilogue::bias], factors});
    }
    return replace_with_gemm(rewrite, *gemm, inputs, gemm->attributes);
  }
  return false;
}

/// GEMM + x. A constant by channel joins the bias; anything else that is not known to broadcast
/// becomes the residual, if there is none yet.
bool fuse_sum_into_gemm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  for (size_t side = 0; is_operator(node, "Add") && side < 2; ++side) {
    const Node* gemm = open_float_gemm(node.inputs[side]);
    if (gemm == nullptr) {
      continue;
    }
    Value* operand = node.inputs[1 - side];
    std::vector<Value*> inputs = all_inputs(*gemm);
    Value*& bias = inputs[Epilogue::bias];
    const Fact& own = gemm->output()->fact;
    const Fact& sum = node.output()->fact;
    // A quantised GEMM may round between its bias and its residual.
    const QuantizedForm* form = quantized_form_of(*gemm);
    if (operand->is_constant() && is_per_channel(operand, *gemm) &&
        (form == nullptr || !form->rounding)) {
      Value* addend = as_channel_vector(rewrite.builder, operand, *gemm);
      addend = form == nullptr ? addend : rewrite.builder.cast(addend, ElementType::float32);
      bias = bias == nullptr ? addend : rewrite.builder.add("Add", {bias, addend});
    } else if (inputs[Epilogue::residual] == nullptr && operand->fact.rank() == own.rank() &&
               !known_to_broadcast(operand->fact, sum) && !known_to_broadcast(own, sum)) {
      inputs[Epilogue::residual] = operand;
    } else {
      continue;
    }
    return replace_with_gemm(rewrite, *gemm, inputs, gemm->attributes);
  }
  return false;
}

/// Keras and others reshape a matmul's rows before its bias. If the columns stay the last axis, a
/// constant sum or product along that axis, or an activation, moves in front of the reshape.
bool move_before_reshape(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const bool has_constant = is_operator(node, "Add") || is_operator(node, "Mul");
  if (node.op->formula == nullptr || node.inputs.empty()) {
    return false;
  }
  const size_t side = has_constant && node.inputs[0]->is_constant() ? 1 : 0;
  const Value* reshaped = node.inputs[side];
  const Node* reshape = made_only_for_reader(reshaped, "Reshape");
  reshape = reshape != nullptr ? reshape : made_only_for_reader(reshaped, "Flatten");
  const Node* gemm = reshape == nullptr ? nullptr : open_float_gemm(reshape->inputs[0]);
  if (gemm == nullptr || !is_operator(*gemm, "MatMul") || reshaped->fact.rank() < 1 ||
      gemm->output()->fact.rank() < 1 || reshaped->fact.shape != node.output()->fact.shape) {
    return false;
  }
  const Dim& columns = reshaped->fact.shape.value().back();
  if (!columns.is_constant() || columns != gemm->output()->fact.shape.value().back()) {
    return false;
  }
  Builder& builder = rewrite.builder;
  std::vector<Value*> inputs = node.inputs;
  if (has_constant) {
    Value*& constant = inputs[1 - side];
    if (!constant->is_constant() || !varies_along_last_axis_only(constant->fact.constant.value())) {
      return false;
    }
    constant = builder.add("Reshape", {constant, builder.integers({-1})});
  } else if (!as_epilogue(node) ||
             std::ranges::any_of(std::span(inputs).subspan(1), [](const Value* bound) {
               return bound != nullptr && bound->fact.rank() > 1;
             })) {
    return false;
  }
  inputs[side] = reshape->inputs[0];
  std::vector<Value*> arguments = reshape->inputs;
  arguments[0] = builder.add(node.op->name, inputs, node.attributes);
  builder.set_origin(reshape->origin);
  return rewrite.replace(builder.add(reshape->op->name, arguments, reshape->attributes));
}

/// activation(GEMM), for Relu, Clip with constant bounds, and the functions that have an opcode.
bool fuse_activation_into_gemm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* gemm = node.op->formula == nullptr ? nullptr : open_float_gemm(node.inputs[0]);
  const std::optional<Epilogue> epilogue = gemm == nullptr ? std::nullopt : as_epilogue(node);
  if (!epilogue) {
    return false;
  }
  Attributes attributes = gemm->attributes;
  attributes.set(epilogue_attribute, std::any(*epilogue));
  return replace_with_gemm(rewrite, *gemm, all_inputs(*gemm), attributes);
}

}  // namespace tenon
