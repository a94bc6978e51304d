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

/// The coefficients of x^0 to x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> product_of(const Cubic& left, const Cubic& right) {
  std::array<double, 7> all{};
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t j = 0; j < right.size(); ++j) {
      all[i + j] += left[i] * right[j];
    }
  }
  const bool fits = all[4] == 0 && all[5] == 0 && all[6] == 0;
  return fits ? std::optional(Cubic{all[0], all[1], all[2], all[3]}) : std::nullopt;
}

/// `value` as a product of x and of sums of such products, at most `depth` sums deep.
std::optional<Cubic> cubic_of(Value* value, const Value* x, int depth = 2) {
  if (const std::optional<double> number = scalar_beside(value, x)) {
    return Cubic{*number};
  }
  const Factors factors = factors_of(value, x);
  std::optional<Cubic> result = Cubic{factors.constant};
  for (const Value* factor : factors.values) {
    Cubic terms = {0, factor == x ? 1.0 : 0.0};
    const Node* sum = factor != x && depth > 0 ? made_by(factor, "Add") : nullptr;
    if (factor != x && sum == nullptr) {
      return std::nullopt;
    }
    for (size_t side = 0; sum != nullptr && side < 2; ++side) {
      const std::optional<Cubic> term = cubic_of(sum->inputs[side], x, depth - 1);
      if (!term) {
        return std::nullopt;
      }
      std::ranges::transform(terms, *term, terms.begin(), std::plus());
    }
    result = result ? product_of(*result, terms) : std::nullopt;
  }
  return result;
}

bool is_cubic(Value* value, const Value* x, const Cubic& wanted) {
  const std::optional<Cubic> found = cubic_of(value, x);
  return found && std::ranges::equal(*found, wanted, [&](double own, double other) {
           return is_close(own, other, x->fact.type);
         });
}

/// Gelu's `approximate` attribute, if `gate` is 1 + erf(x / sqrt(2)) or its tanh form; else null.
const char* approximation_of(const Value* gate, const Value* x) {
  const WithScalar sum = split_scalar(made_only_for_reader(gate, "Add"));
  if (sum.scalar != 1) {
    return nullptr;
  }
  if (const Node* erf = made_only_for_reader(sum.value, "Erf")) {
    return is_cubic(erf->inputs[0], x, {0, 1 / std::numbers::sqrt2}) ? "none" : nullptr;
  }
  const Node* tanh = made_only_for_reader(sum.value, "Tanh");
  const double slope = std::sqrt(2 / std::numbers::pi);
  return tanh != nullptr && is_cubic(tanh->inputs[0], x, {0, slope, 0, 0.044715 * slope}) ? "tanh"
                                                                                          : nullptr;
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
