// The gradient of an element-wise program, by the chain rule over its opcodes.
//
// The result's gradient enters at one input and is carried forwards, as a tangent. For one number
// that gives the same as carrying it backwards. Where a choice cuts a tangent off, it becomes 0
// only at the end, so neither log(x) in a branch not taken nor sqrt(max(x, 0)) gives 0 times
// infinity.

#include <numbers>

#include "ops/autodiff/backward.h"
#include "ops/framework/formula.h"

namespace tenon {
namespace {

/// `value` where `is_live` holds, and 0 elsewhere.
struct Tangent {
  Term value;
  /// Absent if it always holds.
  std::optional<Term> is_live{};

  Tangent only_where(Term condition) const {
    return {value, is_live ? select(condition, *is_live, condition) : condition};
  }
  Term settled() const { return is_live ? select(*is_live, value, value.constant(0)) : value; }
};

/// Absent if it is 0 everywhere.
using MaybeTangent = std::optional<Tangent>;

Tangent sum_of(const Tangent& left, const Tangent& right) {
  const Term first = left.settled();
  Tangent sum{first + right.settled()};
  if (left.is_live && right.is_live) {
    sum.is_live = select(*left.is_live, *left.is_live, *right.is_live);
  }
  return sum;
}

Term opposite_of(Term condition) {
  const Term no = condition.constant(0);
  return select(condition, no, condition.constant(1));
}

Term negative(Term x) {
  return apply(Opcode::negate, x);
}

Term from_one(Term x) {
  return x.constant(1) - x;
}

/// x * sigmoid(u) has this derivative, given x * u'.
Term slope_of_gate(Term u, Term x_by_slope) {
  const Term gate = apply(Opcode::sigmoid, u);
  return gate * (x_by_slope * from_one(gate) + 1);
}

Term slope_of_gelu(Term x) {
  constexpr double root_of_half = std::numbers::sqrt2 / 2;
  const Term below = apply(Opcode::erf, x * root_of_half) * 0.5 + 0.5;
  return below + x * apply(Opcode::exp, x * x * -0.5) * (std::numbers::inv_sqrtpi * root_of_half);
}

/// 0.5 * (1 + tanh(u)) is sigmoid(2u).
Term slope_of_gelu_tanh(Term x) {
  constexpr double cubic = 0.044715;
  const Term linear = x * (2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  const Term square = x * x;
  return slope_of_gate(linear * (square * cubic + 1), linear * (square * (3 * cubic) + 1));
}

/// The tangent of y = opcode(x), given that of x.
std::optional<Term> through_unary(Opcode opcode, Term x, Term y, Term dx) {
  using enum Opcode;
  switch (opcode) {
    case cast:
      return dx;
    case negate:
      return negative(dx);
    case abs: {
      const Term zero = x.constant(0);
      const Term unless_negative = tenon::select(zero < x, dx, zero);
      const Term opposite = negative(dx);
      return tenon::select(x < zero, opposite, unless_negative);
    }
    case sqrt:
      return dx / (y + y);
    case exp:
      return dx * y;
    case expm1:
      return dx * apply(exp, x);
    case log:
      return dx / x;
    case log1p:
      return dx / (x + 1);
    case sin:
      return dx * apply(cos, x);
    case cos:
      return negative(dx * apply(sin, x));
    case tan:
      return dx * (y * y + 1);
    case asin:
      return dx / apply(sqrt, from_one(x * x));
    case acos:
      return negative(dx / apply(sqrt, from_one(x * x)));
    case atan:
      return dx / (x * x + 1);
    case sinh:
      return dx * apply(cosh, x);
    case cosh:
      return dx * apply(sinh, x);
    case asinh:
      return dx / apply(sqrt, x * x + 1);
    case acosh:
      return dx / apply(sqrt, x * x + -1);
    case atanh:
      return dx / from_one(x * x);
    case tanh:
      return dx * from_one(y * y);
    case erf:
      return dx * apply(exp, negative(x * x)) * (2 * std::numbers::inv_sqrtpi);
    case sigmoid:
      return dx * y * from_one(y);
    case silu:
      return dx * slope_of_gate(x, x);
    case gelu:
      return dx * slope_of_gelu(x);
    case gelu_tanh:
      return dx * slope_of_gelu_tanh(x);
    default:
      // Those that round.
      return std::nullopt;
  }
}

/// One operand of an instruction of two.
struct Side {
  bool is_left;
  Term own;
  Term other;
  bool other_is_constant;
  Tangent tangent;
};

/// On a tie the two share the gradient. A constant keeps all of it, so Relu's slope at 0 is 0.
Tangent through_extreme(const Side& side, Term lesser, Term greater) {
  if (side.other_is_constant) {
    return side.tangent.only_where(lesser < greater);
  }
  Tangent shared = side.tangent.only_where(apply(Opcode::less_equal, lesser, greater));
  const Term half = shared.value * 0.5;
  shared.value = select(lesser < greater, shared.value, half);
  return shared;
}

Tangent through_power(const Side& side, Term y) {
  const Term slope = side.is_left ? side.other * apply(Opcode::power, side.own, side.other + -1)
                                  : y * apply(Opcode::log, side.other);
  const Tangent product{side.tangent.value * slope, side.tangent.is_live};
  // x^0 and 0^x are flat, where the formulas give NaN.
  return product.only_where(opposite_of(apply(Opcode::equal, side.other, y.constant(0))));
}

/// One operand's part of the tangent of y.
Tangent through_binary(Opcode opcode, const Side& side, Term y) {
  const auto& [dx, is_live] = side.tangent;
  switch (opcode) {
    case Opcode::subtract:
      return {side.is_left ? dx : negative(dx), is_live};
    case Opcode::multiply:
      return {dx * side.other, is_live};
    case Opcode::divide:
      return {side.is_left ? dx / side.other : negative(dx * (y / side.own)), is_live};
    case Opcode::power:
      return through_power(side, y);
    case Opcode::minimum:
      return through_extreme(side, side.own, side.other);
    case Opcode::maximum:
      return through_extreme(side, side.other, side.own);
    case Opcode::remainder:
      return {side.is_left ? dx : dx * apply(Opcode::round, (y - side.other) / side.own), is_live};
    default:
      return side.tangent;
  }
}

/// Appends to a copy of a program the tangent of each instruction, all in one float type.
class Tangents {
 public:
  explicit Tangents(const Program& source) : source_(source), program_(source) {
    const auto is_double = [](const Instruction& instruction) {
      return instruction.type == ElementType::float64;
    };
    type_ = std::ranges::any_of(source.instructions, is_double) ? ElementType::float64
                                                                : ElementType::float32;
  }

  /// The gradient of `input`, or nothing if that is 0. The result's is input `seed`.
  std::optional<Term> gradient(size_t input, size_t seed) {
    const Term start = cast(load_input(program_, seed, source_.result_type()), type_);
    for (const Instruction& instruction : source_.instructions) {
      if (instruction.opcode == Opcode::input && std::cmp_equal(instruction.integer, input)) {
        tangents_.emplace_back(Tangent{start});
      } else {
        tangents_.push_back(is_float(instruction.type) ? tangent_of(instruction) : std::nullopt);
      }
    }
    const MaybeTangent& result = tangents_.back();
    return result ? std::optional(result->settled()) : std::nullopt;
  }

 private:
  Term value(int index) { return cast(Term{&program_, index}, type_); }
  Term own_value() { return value(static_cast<int>(tangents_.size())); }

  MaybeTangent tangent_of(const Instruction& instruction) {
    const auto [first, second, third] = instruction.operands;
    const int operands = operand_count(instruction.opcode);
    if (operands <= 1) {
      return operands == 1 ? of_unary(instruction.opcode, first) : std::nullopt;
    }
    const MaybeTangent left = operands == 2 ? part_of(instruction.opcode, true, first, second)
                                            : branch_of(first, true, second);
    const MaybeTangent right = operands == 2 ? part_of(instruction.opcode, false, second, first)
                                             : branch_of(first, false, third);
    if (left && right) {
      return sum_of(*left, *right);
    }
    return left ? left : right;
  }

  MaybeTangent of_unary(Opcode opcode, int operand) {
    const MaybeTangent& tangent = tangents_[operand];
    if (!tangent) {
      return std::nullopt;
    }
    const Term x = value(operand);
    const std::optional<Term> result = through_unary(opcode, x, own_value(), tangent->value);
    return result ? MaybeTangent({*result, tangent->is_live}) : std::nullopt;
  }

  MaybeTangent part_of(Opcode opcode, bool is_left, int own, int other) {
    const MaybeTangent& tangent = tangents_[own];
    if (!tangent) {
      return std::nullopt;
    }
    const Side side{is_left, value(own), value(other), is_constant(other), *tangent};
    return through_binary(opcode, side, own_value());
  }

  MaybeTangent branch_of(int condition, bool is_taken_if, int branch) {
    const MaybeTangent& tangent = tangents_[branch];
    if (!tangent) {
      return std::nullopt;
    }
    const Term holds{&program_, condition};
    return tangent->only_where(is_taken_if ? holds : opposite_of(holds));
  }

  bool is_constant(int index) const {
    while (source_.instructions[index].opcode == Opcode::cast) {
      index = source_.instructions[index].operands[0];
    }
    return source_.instructions[index].opcode == Opcode::constant;
  }

  const Program& source_;
  Program program_;
  ElementType type_;
  std::vector<MaybeTangent> tangents_;
};

/// A node for the program, with only those of the values that it loads.
Value* add_program(Builder& builder, Program program, const std::vector<Value*>& values) {
  const auto only_moves = [](const Instruction& instruction) {
    return instruction.opcode == Opcode::input || instruction.opcode == Opcode::cast;
  };
  if (std::ranges::all_of(program.instructions, only_moves)) {
    return builder.cast(values[program.instructions[0].integer], program.result_type());
  }
  std::vector<Value*> inputs;
  for (Instruction& instruction : program.instructions) {
    if (instruction.opcode == Opcode::input) {
      Value* value = values[instruction.integer];
      instruction.integer = std::ranges::find(inputs, value) - inputs.begin();
      if (instruction.integer == std::ssize(inputs)) {
        inputs.push_back(value);
      }
    }
  }
  Attributes attributes;
  attributes.set(program_attribute, std::any(std::make_shared<const Program>(std::move(program))));
  return builder.add("FusedElementwise", inputs, attributes);
}

}  // namespace

void gradient_of_formula(Backward& backward) {
  const SharedProgram program = program_of(backward.node);
  std::vector<Value*> values = backward.node.inputs;
  values.push_back(backward.gradient());
  for (size_t index = 0; index < backward.node.inputs.size(); ++index) {
    Tangents tangents(*program);
    const std::optional<Term> gradient =
        backward.wants(index) ? tangents.gradient(index, values.size() - 1) : std::nullopt;
    if (gradient) {
      Value* input = backward.input(index);
      Value* whole =
          add_program(backward.builder, finish(cast(*gradient, input->fact.type)), values);
      backward.results[index] = backward.sum_like(whole, input);
    }
  }
}

}  // namespace tenon
