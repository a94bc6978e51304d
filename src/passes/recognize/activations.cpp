// GELU and Swish, recognised from their algebra. Exporters order the factors in every possible way,
// so a product is first flattened into its factors.

#include <cmath>
#include <numbers>

#include "passes/rules.h"

namespace tenon {
namespace {

/// Constants in a file are rounded to its element type, and some were typed with few digits.
bool is_close(double found, double wanted, ElementType type) {
  double tolerance = 1e-6;
  if (type == ElementType::float64) {
    tolerance = 1e-14;
  } else if (is_half(type)) {
    tolerance = type == ElementType::float16 ? 1e-3 : 8e-3;
  }
  return std::abs(found - wanted) <= tolerance * std::abs(wanted);
}

/// A constant times some values.
struct Factors {
  double constant = 1;
  std::vector<Value*> values;
};

/// Flattens the product that makes `root`. It does not look inside `leaf`, nor inside a value that
/// has other readers.
Factors factors_of(Value* root, const Value* leaf = nullptr) {
  constexpr int max_steps = 12;
  Factors factors;
  std::vector<Value*> pending = {root};
  for (int step = 0; !pending.empty(); ++step) {
    Value* value = pending.back();
    pending.pop_back();
    const bool may_open = value != leaf && step < max_steps && (value == root || value->uses == 1);
    const Node* product = may_open ? made_by(value, "Mul") : nullptr;
    const Node* quotient = may_open ? made_by(value, "Div") : nullptr;
    const Node* power = may_open ? made_by(value, "Pow") : nullptr;
    const auto right_scalar = [](const Node* node) {
      return node == nullptr ? std::nullopt : scalar_beside(node->inputs[1], node->inputs[0]);
    };
    const std::optional<double> exponent = right_scalar(power);
    if (const WithScalar scaled = split_scalar(product); scaled.value != nullptr) {
      factors.constant *= scaled.scalar;
      pending.push_back(scaled.value);
    } else if (product != nullptr) {
      pending.insert(pending.end(), product->inputs.begin(), product->inputs.end());
    } else if (const std::optional<double> divisor = right_scalar(quotient)) {
      factors.constant /= *divisor;
      pending.push_back(quotient->inputs[0]);
    } else if (exponent == 2 || exponent == 3) {
      factors.values.insert(factors.values.end(), exponent == 2 ? 2 : 3, power->inputs[0]);
    } else {
      factors.values.push_back(value);
    }
  }
  return factors;
}

/// True if `value` is constant * x^degree.
bool is_monomial(Value* value, const Value* x, double constant, int64_t degree) {
  const Factors factors = factors_of(value, x);
  return is_close(factors.constant, constant, x->fact.type) &&
         std::ssize(factors.values) == degree && std::ranges::count(factors.values, x) == degree;
}

/// True if `value` is sqrt(2 / pi) * (x + 0.044715 * x^3).
bool is_tanh_argument(Value* value, const Value* x) {
  const Factors outer = factors_of(value, x);
  const Node* sum = outer.values.size() == 1 ? made_by(outer.values[0], "Add") : nullptr;
  Value* cubic = other_input(sum, x);
  return cubic != nullptr &&
         is_close(outer.constant, std::sqrt(2 / std::numbers::pi), x->fact.type) &&
         is_monomial(cubic, x, 0.044715, 3);
}

/// Gelu's `approximate` attribute, if `gate` is 1 + erf(x / sqrt(2)) or its tanh form; else null.
const char* approximation_of(const Value* gate, const Value* x) {
  const WithScalar sum = split_scalar(made_only_for_reader(gate, "Add"));
  if (sum.scalar != 1) {
    return nullptr;
  }
  if (const Node* erf = made_only_for_reader(sum.value, "Erf")) {
    return is_monomial(erf->inputs[0], x, 1 / std::numbers::sqrt2, 1) ? "none" : nullptr;
  }
  const Node* tanh = made_only_for_reader(sum.value, "Tanh");
  return tanh != nullptr && is_tanh_argument(tanh->inputs[0], x) ? "tanh" : nullptr;
}

}  // namespace

/// 0.5 * x * gate(x), of floats, where nothing else reads the gate.
bool recognize_gelu(Rewrite& rewrite) {
  Value* result = rewrite.node.output();
  if (!is_float(result->fact.type) ||
      !(is_operator(rewrite.node, "Mul") || is_operator(rewrite.node, "Div"))) {
    return false;
  }
  const Factors factors = factors_of(result);
  for (size_t side = 0; factors.values.size() == 2 && factors.constant == 0.5 && side < 2; ++side) {
    Value* x = factors.values[side];
    if (const char* approximation = approximation_of(factors.values[1 - side], x)) {
      return rewrite.replace(
          rewrite.builder.add("Gelu", {x}, {{"approximate", std::string(approximation)}}));
    }
  }
  return false;
}

/// x * sigmoid(x), where nothing else reads the sigmoid.
bool recognize_swish(Rewrite& rewrite) {
  for (size_t side = 0; is_operator(rewrite.node, "Mul") && side < 2; ++side) {
    Value* x = rewrite.node.inputs[side];
    const Node* sigmoid = made_only_for_reader(rewrite.node.inputs[1 - side], "Sigmoid");
    if (sigmoid != nullptr && sigmoid->inputs[0] == x) {
      return rewrite.replace(rewrite.builder.add("Swish", {x}));
    }
  }
  return false;
}

}  // namespace tenon
