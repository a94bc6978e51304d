// Operators that draw random numbers. Each node has a generator of its own. The host takes a
// key from it for each run, and a plan works the draws out from that. The nodes that draw take a
// shape as their input, and never a tensor that is only there for its shape.

#include <cmath>
#include <numbers>

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/lowering.h"
#include "ops/random/generator.h"

namespace tenon {
namespace {

ElementType dtype_of(const Attributes& attributes, ElementType fallback) {
  return element_type_from_onnx(attributes.integer("dtype", static_cast<int64_t>(fallback)));
}

Value* add_draws(Import& node, std::string_view name, Value* shape) {
  attach_generator(node.attributes);
  Value* key = node.builder.add("RandomKey", {}, node.attributes);
  return node.builder.add(name, {shape, key}, node.attributes);
}

/// The shape is an attribute, or that of the input.
template <bool IsNormal>
void import_distribution(Import& node) {
  Builder& builder = node.builder;
  Value* like = node.input(0);
  if (like != nullptr) {
    node.attributes.set("dtype", static_cast<int64_t>(dtype_of(node.attributes, like->fact.type)));
  }
  Value* shape = like != nullptr ? builder.add("Shape", {like})
                                 : builder.integers(node.attributes.required<Integers>("shape"));
  node.results = {add_draws(node, IsNormal ? "NormalDraws" : "UniformDraws", shape)};
}

void draw_key(Computation& computation) {
  computation.results = {
      Tensor::from<int64_t>({}, {static_cast<int64_t>(draws_of(computation).key)})};
}

ElementType drawn_type(const Inference& inference) {
  const ElementType type = dtype_of(inference.attributes, ElementType::float32);
  if (!is_float(type)) {
    reject("it draws floats, not {}; set dtype", name_of(type));
  }
  return type;
}

/// `draw` gives an element in float64, from the key and the element's number.
void lower_draws(Lowering& lowering, FunctionRef<Term(Term, Term)> draw) {
  const Shape shape = lowering.output_shape();
  const View key = broadcast_to(lowering.input(1), {element_count(shape)});
  const View draws = lowering.recorder.map({key}, [&](std::span<const Term> terms) {
    const Term index = load_position(*terms[0].program);
    return cast(draw(terms[0], index), lowering.output_type());
  });
  lowering.results = {reinterpret(draws, shape)};
}

void lower_uniform(Lowering& lowering) {
  const double low = lowering.attributes().real("low", 0);
  const double high = lowering.attributes().real("high", 1);
  lower_draws(lowering, [&](Term key, Term index) {
    const Term exact = uniform_draw(key, index) * (high - low) + low;
    const Term value = cast(cast(exact, lowering.output_type()), ElementType::float64);
    // `high` is left out, so a draw that rounds up to it wraps around.
    return low < high ? select(value < high, value, value.constant(low)) : value;
  });
}

/// Box and Muller's method: two uniform draws give two standard normal ones.
void lower_normal(Lowering& lowering) {
  const double mean = lowering.attributes().real("mean", 0);
  const double scale = lowering.attributes().real("scale", 1);
  const ElementType real =
      lowering.output_type() == ElementType::float64 ? ElementType::float64 : ElementType::float32;
  lower_draws(lowering, [&](Term key, Term index) {
    const Term first = apply(Opcode::bit_and, index, index.constant(-2));
    const Term chance = cast(uniform_draw(key, first) * -1 + 1, real);
    const Term radius = apply(Opcode::sqrt, apply(Opcode::log, chance) * -2);
    const Term angle = cast(uniform_draw(key, first + 1) * (2 * std::numbers::pi), real);
    const Term part = select(first < index, apply(Opcode::sin, angle), apply(Opcode::cos, angle));
    return cast(radius * part, ElementType::float64) * scale + mean;
  });
}

void import_bernoulli(Import& node) {
  Builder& builder = node.builder;
  Value* chances = node.inputs[0];
  if (!is_float(chances->fact.type)) {
    reject("it takes floats, not {}; add a Cast", name_of(chances->fact.type));
  }
  const ElementType type = dtype_of(node.attributes, chances->fact.type);
  if (chances->fact.type != ElementType::float64) {
    chances = builder.cast(chances, ElementType::float32);
  }
  node.attributes.set("dtype", static_cast<int64_t>(chances->fact.type));
  Value* draws = add_draws(node, "UniformDraws", builder.add("Shape", {chances}));
  node.results = {builder.cast(builder.add("Less", {draws, chances}), type)};
}

ElementType sample_type(const Inference& inference) {
  const ElementType type = dtype_of(inference.attributes, ElementType::int32);
  if (type != ElementType::int32 && type != ElementType::int64) {
    reject("dtype must be int32 or int64, not {}", name_of(type));
  }
  return type;
}

void multinomial_shape(Inference& inference) {
  if (inference.rank(0) != 2) {
    reject("it takes a matrix of log-probabilities, not {}", inference.input(0).description());
  }
  inference.set_shape({inference.shape(0)[0], inference.attributes.integer("sample_size", 1)});
}

/// Turns log-probabilities that need not be normalised into running totals of weights.
void accumulate_weights(std::span<double> row, InterruptionPoll& poll) {
  const double largest = row.empty() ? 0 : std::ranges::max(row);
  double total = 0;
  for (double& value : row) {
    poll.count();
    total += value == INFINITY ? 1 : std::exp(value - largest);
    value = total;
  }
  if (total == 0 || std::isnan(total)) {
    reject("a row of its input holds NaN, or gives no class a chance");
  }
}

void draw_classes(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  const Shape shape = computation.output_shape();
  const int64_t classes = input.shape()[1];
  const Draws draws = draws_of(computation);
  CountedVector<double> totals(input.shape()[0] == 0 ? 0 : classes);
  CountedVector<int64_t> samples(element_count(shape));
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    poll.count();
    if (index % shape[1] == 0) {
      load_elements(input.type(), input.data(), {index / shape[1] * classes, classes},
                    totals.data());
      accumulate_weights(totals, poll);
    }
    // The bar is above 0 and at most the sum, so a class of no weight is never the first to reach
    // it.
    const double bar = (1 - draws.uniform(index)) * totals.back();
    samples[index] = std::ranges::lower_bound(totals, bar) - totals.begin();
  }
  computation.results = {make_tensor(computation.output_type(), shape, samples)};
}

template <bool IsNormal>
constexpr Operator distribution(std::string_view name, size_t inputs, std::string_view attributes) {
  return {.name = name,
          .min_inputs = inputs,
          .max_inputs = inputs,
          .attributes = attributes,
          .traits = random_traits,
          .import = import_distribution<IsNormal>};
}

constexpr Operator draws(std::string_view name, void (*lower)(Lowering&)) {
  return {.name = name,
          .shape_inputs = 1,
          .internal = true,
          .traits = random_traits,
          .type = drawn_type,
          .shape = drawn_shape,
          .lower = lower};
}

}  // namespace

constexpr auto random_table = std::to_array<Operator>({
    distribution<false>("RandomUniform", 0, "dtype high low seed shape"),
    distribution<false>("RandomUniformLike", 1, "dtype high low seed"),
    distribution<true>("RandomNormal", 0, "dtype mean scale seed shape"),
    distribution<true>("RandomNormalLike", 1, "dtype mean scale seed"),
    draws("UniformDraws", lower_uniform),
    draws("NormalDraws", lower_normal),
    {.name = "RandomKey",
     .min_inputs = 0,
     .internal = true,
     .traits = {.randomness = Randomness::always, .host_reason = ""},
     .type = [](const Inference& /*inference*/) { return ElementType::int64; },
     .shape = [](Inference& inference) { inference.set_shape({}); },
     .compute = draw_key},
    {.name = "Bernoulli",
     .attributes = "dtype seed",
     .traits = random_traits,
     .import = import_bernoulli},
    {.name = "Multinomial",
     .attributes = "dtype sample_size seed",
     .accepts = Accepts::floats,
     .traits = random_traits,
     .import = [](Import& node) { attach_generator(node.attributes); },
     .type = sample_type,
     .shape = multinomial_shape,
     .compute = draw_classes},
});
extern constexpr OperatorTable random_operators = random_table;

}  // namespace tenon
