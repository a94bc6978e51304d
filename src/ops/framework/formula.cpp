#include "ops/framework/formula.h"

#include <cstdlib>

#include "ops/framework/builder.h"
#include "ops/framework/inference.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

using MaybeDim = std::optional<Dim>;

/// Small enough that arithmetic with it cannot overflow, where Dim throws and a tensor wraps.
bool is_modest(const Dim& dim) {
  constexpr int64_t limit = int64_t{1} << 31;
  return !dim.is_constant() || (dim.value() > -limit && dim.value() < limit);
}

MaybeDim decide_equal(const Dim& left, const Dim& right) {
  if (left == right) {
    return Dim(1);
  }
  const bool differ = (left - right - 1).is_nonnegative() || (right - left - 1).is_nonnegative();
  return differ ? MaybeDim(0) : std::nullopt;
}

MaybeDim follow_binary(Opcode opcode, const Dim& left, const Dim& right) {
  if (!is_modest(left) || !is_modest(right)) {
    return std::nullopt;
  }
  switch (opcode) {
    case Opcode::add:
      return left + right;
    case Opcode::subtract:
      return left - right;
    case Opcode::multiply:
      return left * right;
    case Opcode::divide:
      // Div truncates, which is the floor only when neither is negative.
      return left.is_nonnegative() && (right - 1).is_nonnegative()
                 ? MaybeDim(floor_div(left, right))
                 : std::nullopt;
    case Opcode::minimum:
      return min(left, right);
    case Opcode::maximum:
      return max(left, right);
    case Opcode::equal:
      return decide_equal(left, right);
    default:
      return std::nullopt;
  }
}

/// Runs a program on symbols, for the arithmetic that exporters do on shapes.
MaybeDim follow(const Program& program, const Dims& inputs) {
  Dims results;
  for (const Instruction& instruction : program.instructions) {
    const auto operand = [&](int index) { return results[instruction.operands[index]]; };
    const bool is_int64 = instruction.type == ElementType::int64;
    const bool is_test = instruction.opcode == Opcode::equal;
    MaybeDim result;
    if (instruction.opcode == Opcode::input) {
      result = inputs[instruction.integer];
    } else if (is_int64 && instruction.opcode == Opcode::constant) {
      result = instruction.integer;
    } else if (is_int64 && instruction.opcode == Opcode::select && operand(0).is_constant()) {
      result = operand(operand(0) == 0 ? 2 : 1);
    } else if ((is_int64 || is_test) && operand_count(instruction.opcode) == 2) {
      result = follow_binary(instruction.opcode, operand(0), operand(1));
    }
    if (!result) {
      return std::nullopt;
    }
    results.push_back(*result);
  }
  return results.back();
}

std::optional<Dims> follow_elements(const Program& program, const Inference& inference,
                                    const Dims& shape) {
  const Dim count = shape.empty() ? Dim(1) : shape[0];
  if (shape.size() > 1 || !count.is_constant()) {
    return std::nullopt;
  }
  std::vector<Dims> inputs;
  for (size_t index = 0; index < inference.inputs.size(); ++index) {
    std::optional<Dims> elements = inference.has(index) ? inference.elements(index) : Dims(1);
    if (!elements) {
      return std::nullopt;
    }
    inputs.push_back(std::move(*elements));
  }
  Dims results;
  for (int64_t position = 0; position < count.value(); ++position) {
    Dims operands;
    for (const Dims& input : inputs) {
      operands.push_back(input[input.size() == 1 ? 0 : position]);
    }
    const MaybeDim result = follow(program, operands);
    if (!result) {
      return std::nullopt;
    }
    results.push_back(*result);
  }
  return results;
}

/// Cuts the axes along which every input repeats down to one element, and returns what is left of
/// `shape`. So the work on an expanded mask is done once, and its result is a broadcast too.
Shape drop_repeats(std::vector<View>& inputs, Shape shape) {
  for (View& input : inputs) {
    input = broadcast_to(input, shape);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::all_of(inputs, [&](const View& input) { return input.strides[axis] == 0; })) {
      shape[axis] = 1;
      for (View& input : inputs) {
        input.shape[axis] = 1;
      }
    }
  }
  return shape;
}

}  // namespace

Term Formula::stored(size_t index) {
  if (!has(index)) {
    reject("input {} is missing", index);
  }
  return load_input(program, index, node.inputs[index]->fact.type);
}

Term Formula::operand(size_t index) {
  const Term term = stored(index);
  require_one_type(node.inputs[0]->fact.type, term.type());
  if (!is_half(term.type())) {
    return term;
  }
  half_type = term.type();
  return cast(term, ElementType::float32);
}

void import_old_broadcast(Import& node) {
  if (node.attributes.flag("broadcast") && node.attributes.has("axis")) {
    const int64_t axis = node.attributes.required<int64_t>("axis");
    node.inputs[1] = node.builder.align_to_axis(node.inputs[1], node.inputs[0], axis);
  }
  node.attributes = {};
}

SharedProgram program_of(const Node& node) {
  if (const auto* fused = node.attributes.attached<SharedProgram>(program_attribute)) {
    return *fused;
  }
  Formula formula{node};
  Term result = node.op->formula(formula);
  if (formula.half_type != ElementType::undefined && is_float(result.type())) {
    result = cast(result, formula.half_type);
  }
  return std::make_shared<const Program>(finish(result));
}

void infer_elementwise(const Node& node, bool ranks_known, Inference& inference) {
  const SharedProgram program = program_of(node);
  inference.outputs[0].type = program->result_type();
  if (!ranks_known) {
    return;
  }
  Dims shape;
  for (size_t index = 0; index < inference.inputs.size(); ++index) {
    if (inference.has(index)) {
      shape = broadcast_shapes(shape, inference.shape(index));
    }
  }
  inference.set_elements(follow_elements(*program, inference, shape));
  inference.set_shape(std::move(shape));
}

void lower_elementwise(Lowering& lowering) {
  std::vector<View> inputs;
  inputs.reserve(lowering.node.inputs.size());
  for (size_t index = 0; index < lowering.node.inputs.size(); ++index) {
    inputs.push_back(lowering.input(index));
  }
  const Shape shape = lowering.output_shape();
  // Only a node of the graph: an operator that calls another may count on a dense result.
  const Shape distinct =
      lowering.attributes().has(program_attribute) ? drop_repeats(inputs, shape) : shape;
  lowering.results = {
      broadcast_to(lowering.recorder.compute(program_of(lowering.node), inputs, distinct), shape)};
}

}  // namespace tenon
