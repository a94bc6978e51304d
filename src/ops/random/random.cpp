// Operators that draw random numbers. Each node has a generator of its own. The nodes that draw
// take a shape as their input, and never a tensor that is only there for its shape.

#include <cmath>
#include <complex>
#include <numbers>

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"
#include "base/threads/thread_pool.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/random/generator.h"

namespace tenon {
namespace {

ElementType dtype_of(const Attributes& attributes, ElementType fallback) {
  return element_type_from_onnx(attributes.integer("dtype", static_cast<int64_t>(fallback)));
}

void import_with_shape(Import& node) {
  node.inputs = {node.builder.integers(node.attributes.required<Integers>("shape"))};
  attach_generator(node.attributes);
}

void import_like(Import& node) {
  node.attributes.set("dtype",
                      static_cast<int64_t>(dtype_of(node.attributes, node.inputs[0]->fact.type)));
  node.inputs = {node.builder.add("Shape", {node.inputs[0]})};
  attach_generator(node.attributes);
}

ElementType drawn_type(const Inference& inference) {
  const ElementType type = dtype_of(inference.attributes, ElementType::float32);
  if (!is_float(type)) {
    reject("it draws floats, not {}; set dtype", name_of(type));
  }
  return type;
}

void draw_uniform(Computation& computation) {
  const double low = computation.attributes().real("low", 0);
  const double high = computation.attributes().real("high", 1);
  const Draws draws = draws_of(computation);
  fill_output(computation, [&](int64_t first, std::span<double> values) {
    for (double& value : values) {
      value = low + (high - low) * draws.uniform(first++);
    }
    // `high` is left out, so a draw that rounds up to it wraps around.
    const Run all{.count = std::ssize(values)};
    std::vector<double> rounded(values.size());
    store_elements(computation.output_type(), rounded.data(), all, values.data());
    load_elements(computation.output_type(), rounded.data(), all, values.data());
    std::ranges::replace_if(values, [&](double value) { return low < high && value >= high; }, low);
  });
}

/// Box and Muller's method: two uniform draws give two standard normal ones.
template <typename Real>
std::complex<double> normal_pair(const Draws& draws, int64_t index) {
  const Real radius = std::sqrt(-2 * std::log(static_cast<Real>(1 - draws.uniform(index))));
  return std::polar(radius, static_cast<Real>(2 * std::numbers::pi * draws.uniform(index + 1)));
}

void draw_normal(Computation& computation) {
  const double mean = computation.attributes().real("mean", 0);
  const double scale = computation.attributes().real("scale", 1);
  const Draws draws = draws_of(computation);
  const auto draw_pair =
      computation.output_type() == ElementType::float64 ? normal_pair<double> : normal_pair<float>;
  fill_output(computation, [&](int64_t first, std::span<double> values) {
    for (int64_t i = 0; i < std::ssize(values); i += 2) {
      const std::complex<double> pair = draw_pair(draws, first + i);
      values[i] = mean + scale * pair.real();
      values[i + 1] = mean + scale * pair.imag();
    }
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
  attach_generator(node.attributes);
  Value* draws = builder.add("RandomUniform", {builder.add("Shape", {chances})}, node.attributes);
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

constexpr Operator distribution(std::string_view name, size_t inputs, std::string_view attributes,
                                void (*draw)(Computation&)) {
  return {.name = name,
          .min_inputs = inputs,
          .max_inputs = inputs,
          .attributes = attributes,
          .traits = random_traits,
          .import = inputs == 0 ? import_with_shape : import_like,
          .type = drawn_type,
          .shape = drawn_shape,
          .compute = draw};
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    distribution("RandomUniform", 0, "dtype high low seed shape", draw_uniform),
    distribution("RandomUniformLike", 1, "dtype high low seed", draw_uniform),
    distribution("RandomNormal", 0, "dtype mean scale seed shape", draw_normal),
    distribution("RandomNormalLike", 1, "dtype mean scale seed", draw_normal),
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
extern constexpr OperatorTable random_operators = operators;

}  // namespace tenon
