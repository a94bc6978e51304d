// One step of an optimiser, from ai.onnx.preview.training. The inputs are the learning rate and the
// step count, then all the tensors, all their gradients, and all of each kind of state. The outputs
// are the new tensors and the new states. Each expands into arithmetic, which rewrites fuse.

#include "base/text/text.h"
#include "ops/framework/inference.h"
#include "ops/framework/quantity.h"

namespace tenon {
namespace {

/// What the step of one tensor starts from.
struct Update {
  const Attributes& attributes;
  /// These two are float64.
  Quantity rate;
  Quantity count;
  Quantity tensor;
  /// With the regulariser's part.
  Quantity gradient;
  std::vector<Quantity> states;

  double real(std::string_view name, float fallback) const {
    return attributes.real(name, fallback);
  }
  /// A float64 factor in the tensor's type.
  Quantity narrow(Quantity factor) const { return factor.cast(tensor.value->fact.type); }
  Quantity first_or_later(Quantity first, Quantity later) const {
    Value* is_later = count.with("Greater", count.constant(0)).value;
    return {count.builder, count.builder->add("Where", {is_later, later.value, first.value})};
  }
};

std::vector<Quantity> adagrad(const Update& update) {
  const Quantity rate = update.rate / (update.count * update.real("decay_factor", 0) + 1);
  const Quantity squares = update.states[0] + update.gradient * update.gradient;
  const Quantity divisor = squares.root() + update.real("epsilon", 1e-6F);
  return {update.tensor - update.narrow(rate) * update.gradient / divisor, squares};
}

std::vector<Quantity> adam(const Update& update) {
  const double alpha = update.real("alpha", 0.9F);
  const double beta = update.real("beta", 0.999F);
  const auto correction = [&](double decay) {
    return update.count.constant(1) - update.count.constant(decay).with("Pow", update.count);
  };
  const Quantity rate =
      update.first_or_later(update.rate, update.rate * correction(beta).root() / correction(alpha));
  const Quantity mean = update.states[0] * alpha + update.gradient * (1 - alpha);
  const Quantity squares = update.states[1] * beta + update.gradient * update.gradient * (1 - beta);
  const Quantity divisor = squares.root() + update.real("epsilon", 1e-6F);
  const Quantity moved = update.tensor - update.narrow(rate) * mean / divisor;
  return {moved * (1 - update.real("norm_coefficient_post", 0)), mean, squares};
}

std::vector<Quantity> momentum(const Update& update) {
  const auto& mode = update.attributes.required<std::string>("mode");
  if (mode != "standard" && mode != "nesterov") {
    reject("mode is {}; it must be standard or nesterov", in_quotes(mode));
  }
  const double alpha = update.attributes.required<float>("alpha");
  const double beta = update.attributes.required<float>("beta");
  const Quantity share =
      update.first_or_later(update.count.constant(1), update.count.constant(beta));
  const Quantity velocity = update.states[0] * alpha + update.narrow(share) * update.gradient;
  const Quantity direction = mode == "standard" ? velocity : update.gradient + velocity * alpha;
  return {update.tensor - update.narrow(update.rate) * direction, velocity};
}

template <std::vector<Quantity> (*Step)(const Update&), size_t States>
void import_optimizer(Import& node) {
  const size_t tensors = node.output_count / (1 + States);
  if (node.output_count != tensors * (1 + States) ||
      node.inputs.size() != 2 + tensors * (2 + States) ||
      std::ranges::count(node.inputs, nullptr) > 0) {
    reject("after the rate and the count, each tensor needs {} inputs and {} outputs", 2 + States,
           1 + States);
  }
  const auto input = [&](size_t index) { return Quantity{&node.builder, node.inputs[index]}; };
  const Quantity rate = input(0).cast(ElementType::float64);
  const Quantity count = input(1).cast(ElementType::float64);
  node.results.resize(node.output_count);
  for (size_t index = 0; index < tensors; ++index) {
    const auto part = [&](size_t kind) { return input(2 + kind * tensors + index); };
    const Quantity gradient = part(0) * node.attributes.real("norm_coefficient", 0) + part(1);
    Update update{node.attributes, rate, count, part(0), gradient, {}};
    for (size_t state = 0; state < States; ++state) {
      update.states.push_back(part(2 + state));
    }
    const std::vector<Quantity> results = Step(update);
    for (size_t kind = 0; kind < results.size(); ++kind) {
      node.results[kind * tensors + index] = results[kind].value;
    }
  }
}

constexpr Operator optimizer(std::string_view name, std::string_view attributes,
                             void (*import)(Import&)) {
  return {.name = name,
          .min_inputs = 5,
          .max_inputs = variadic,
          .max_outputs = variadic,
          .attributes = attributes,
          .import = import};
}

}  // namespace

constexpr auto optimizer_table = std::to_array<Operator>({
    optimizer("ai.onnx.preview.training.Adagrad", "decay_factor epsilon norm_coefficient",
              import_optimizer<adagrad, 1>),
    optimizer("ai.onnx.preview.training.Adam",
              "alpha beta epsilon norm_coefficient norm_coefficient_post",
              import_optimizer<adam, 2>),
    optimizer("ai.onnx.preview.training.Momentum", "alpha beta mode norm_coefficient",
              import_optimizer<momentum, 1>),
});
extern constexpr OperatorTable optimizer_operators = optimizer_table;

}  // namespace tenon
