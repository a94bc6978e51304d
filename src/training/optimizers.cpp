#include "training/optimizers.h"

#include <cmath>

#include "base/error.h"
#include "ops/framework/quantity.h"

namespace tenon {
namespace {

/// The elements of step_factors().
enum Factor : std::uint8_t { step_size, kept_share, root_scale };

void require_within(std::string_view name, double value, double end) {
  if (std::isnan(value) || value < 0 || value >= end) {
    fail(ErrorCode::invalid_argument, "{} is {}; it must be at least 0 and below {}", name, value,
         end);
  }
}

}  // namespace

void check_optimizer(const Optimizer& optimizer) {
  constexpr double any = std::numeric_limits<double>::infinity();
  std::visit(
      [&](const auto& kind) {
        require_within("learning_rate", kind.learning_rate, any);
        require_within("weight_decay", kind.weight_decay, any);
      },
      optimizer);
  if (const auto* adam = std::get_if<AdamW>(&optimizer)) {
    require_within("beta1", adam->beta1, 1);
    require_within("beta2", adam->beta2, 1);
    require_within("epsilon", adam->epsilon, any);
  } else {
    require_within("momentum", std::get<Sgd>(optimizer).momentum, 1);
  }
}

std::vector<std::string> state_names(const Optimizer& optimizer) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    return sgd->momentum == 0 ? std::vector<std::string>() : std::vector<std::string>{"velocity"};
  }
  return {"first_moment", "second_moment"};
}

Tensor step_factors(const Optimizer& optimizer, int64_t step) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    return Tensor::from<double>({3}, {sgd->learning_rate, 1, 1});
  }
  const auto& adam = std::get<AdamW>(optimizer);
  const auto correction = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(step));
  };
  return Tensor::from<double>(
      {3}, {adam.learning_rate / correction(adam.beta1), 1 - adam.learning_rate * adam.weight_decay,
            1 / std::sqrt(correction(adam.beta2))});
}

std::vector<Value*> add_update(Builder& builder, const Optimizer& optimizer, Value* factors,
                               Value* gradient, std::span<Value* const> weight_and_states) {
  const auto old = [&](size_t index) { return Quantity{&builder, weight_and_states[index]}; };
  const Quantity weight = old(0);
  const auto factor = [&](Factor which) {
    Value* number = builder.add("Gather", {factors, builder.scalar(ElementType::int64, which)});
    return Quantity{&builder, number}.cast(weight.value->fact.type);
  };
  Quantity slope{&builder, gradient};
  if (const auto* adam = std::get_if<AdamW>(&optimizer)) {
    const Quantity first = old(1) * adam->beta1 + slope * (1 - adam->beta1);
    const Quantity second = old(2) * adam->beta2 + slope * slope * (1 - adam->beta2);
    const Quantity direction = first / (second.root() * factor(root_scale) + adam->epsilon);
    return {(weight * factor(kept_share) - direction * factor(step_size)).value, first.value,
            second.value};
  }
  const auto& sgd = std::get<Sgd>(optimizer);
  slope = sgd.weight_decay == 0 ? slope : slope + weight * sgd.weight_decay;
  if (sgd.momentum == 0) {
    return {(weight - slope * factor(step_size)).value};
  }
  const Quantity velocity = old(1) * sgd.momentum + slope;
  const Quantity direction = sgd.nesterov ? slope + velocity * sgd.momentum : velocity;
  return {(weight - direction * factor(step_size)).value, velocity.value};
}

}  // namespace tenon
