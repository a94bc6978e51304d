// Operators that draw random numbers. Each node has a generator of its own. The nodes that draw
// take a shape as their input, and never a tensor that is only there for its shape.

#include <cmath>
#include <complex>
#include <numbers>

#include "base/elements.h"
#include "base/interruption.h"
#include "base/thread_pool.h"
#include "ops/core/builder.h"
#include "ops/core/computation.h"
#include "ops/core/generator.h"

namespace tenon {
namespace {

using SharedGenerator = std::shared_ptr<Generator>;

constexpr std::string_view generator_attribute = "generator";

/// Turns the seed into a generator. Only Dropout's seed is an integer.
template <typename Seed = float>
void attach_generator(Attributes& attributes) {
  std::optional<double> seed;
  if (attributes.has("seed")) {
    seed = static_cast<double>(attributes.required<Seed>("seed"));
  }
  attributes.set(generator_attribute, std::any(std::make_shared<Generator>(seed)));
}

Draws draws_of(const Computation& computation) {
  return (*computation.attributes().attached<SharedGenerator>(generator_attribute))->next_run();
}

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

void drawn_shape(Inference& inference) {
  if (const std::optional<Dims> shape = inference.sizes(0)) {
    inference.set_shape(*shape);
  }
}

/// Makes the output from blocks that fill(first, values) draws. Every `first` is even.
void fill_output(Computation& computation, FunctionRef<void(int64_t, std::span<double>)> fill) {
  constexpr int64_t block_size = 2048;
  Tensor result(computation.output_type(), computation.output_shape());
  parallel_for(computation.threads, ceil_div(result.size(), block_size), [&](int64_t block, int) {
    const Run run{block * block_size, std::min(block_size, result.size() - block * block_size)};
    std::array<double, block_size> values{};
    fill(run.offset, std::span(values).first(round_up(run.count, 2)));
    store_elements(result.type(), result.data(), run, values.data());
  });
  computation.results = {result};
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

/// The share of elements that Dropout drops, as a float64 scalar; null if that is none in any run.
Value* dropped_share(Import& node) {
  Builder& builder = node.builder;
  constexpr ElementType float64 = ElementType::float64;
  const bool has_mode = node.input(2) != nullptr && node.inputs[2]->fact.scalar() != 0;
  if (node.opset < 7 ? node.attributes.flag("is_test") : !has_mode) {
    return nullptr;
  }
  Value* ratio = node.input(1) != nullptr
                     ? node.inputs[1]
                     : builder.scalar(float64, node.attributes.real("ratio", 0.5F));
  if (ratio->fact.scalar() == 0) {
    return nullptr;
  }
  ratio = builder.cast(ratio, float64);
  if (has_mode) {
    ratio = builder.add("Where", {node.inputs[2], ratio, builder.scalar(float64, 0)});
  }
  return builder.add("Reshape", {ratio, builder.integers({})});
}

void import_dropout(Import& node) {
  Builder& builder = node.builder;
  Value* data = node.inputs[0];
  const ElementType type = data->fact.type;
  const ElementType mask_type = node.opset < 10 ? type : ElementType::boolean;
  Value* share = dropped_share(node);
  if (share == nullptr) {
    node.results = {data};
    if (node.outputs_read > 1) {
      node.results.push_back(
          builder.add("Expand", {builder.scalar(mask_type, 1), builder.add("Shape", {data})}));
    }
    return;
  }
  attach_generator<int64_t>(node.attributes);
  Value* mask = builder.add("DropoutMask", {builder.add("Shape", {data}), share}, node.attributes);
  const ElementType wide = type == ElementType::float64 ? type : ElementType::float32;
  Value* kept_share = builder.add("Sub", {builder.scalar(ElementType::float64, 1), share});
  Value* scaled = builder.add("Div", {builder.cast(data, wide), builder.cast(kept_share, wide)});
  Value* result = builder.add("Mul", {scaled, builder.cast(mask, wide)});
  node.results = {builder.cast(result, type), builder.cast(mask, mask_type)};
}

void draw_mask(Computation& computation) {
  const double share = elements_of<double>(computation.tensor(1))[0];
  if (std::isnan(share) || share < 0 || share >= 1) {
    reject("its ratio is {}; it must be at least 0 and below 1", share);
  }
  const Draws draws = draws_of(computation);
  fill_output(computation, [&](int64_t first, std::span<double> values) {
    std::ranges::generate(values, [&] { return draws.uniform(first++) >= share ? 1 : 0; });
  });
}

constexpr Operator distribution(std::string_view name, size_t inputs, std::string_view attributes,
                                void (*draw)(Computation&)) {
  return {.name = name,
          .min_inputs = inputs,
          .max_inputs = inputs,
          .attributes = attributes,
          .import = inputs == 0 ? import_with_shape : import_like,
          .type = drawn_type,
          .shape = drawn_shape,
          .compute = draw};
}

constexpr auto operators = std::to_array<Operator>({
    distribution("RandomUniform", 0, "dtype high low seed shape", draw_uniform),
    distribution("RandomUniformLike", 1, "dtype high low seed", draw_uniform),
    distribution("RandomNormal", 0, "dtype mean scale seed shape", draw_normal),
    distribution("RandomNormalLike", 1, "dtype mean scale seed", draw_normal),
    {.name = "Bernoulli", .attributes = "dtype seed", .import = import_bernoulli},
    {.name = "Multinomial",
     .attributes = "dtype sample_size seed",
     .accepts = Accepts::floats,
     .import = [](Import& node) { attach_generator(node.attributes); },
     .type = sample_type,
     .shape = multinomial_shape,
     .compute = draw_classes},
    {.name = "Dropout",
     .max_inputs = 3,
     .max_outputs = 2,
     .attributes = "ratio seed is_test consumed_inputs",
     .import = import_dropout},
    {.name = "DropoutMask",
     .internal = true,
     .type = [](const Inference& /*inference*/) { return ElementType::boolean; },
     .shape = drawn_shape,
     .compute = draw_mask},
});

}  // namespace

std::span<const Operator> random_operators() {
  return operators;
}

}  // namespace tenon
