// Normalizer. It runs on the host, beside the classifiers and vectorisers that feed it, and in
// float64, where the squares of float32 numbers neither overflow nor vanish.

#include <cmath>

#include "base/numeric/elements.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/row_blocks.h"
#include "primitives/host_kernels.h"

namespace tenon {
namespace {

constexpr double cycles_per_element = 3;
constexpr size_t shortest_vector_row = 16;

enum class Norm : std::uint8_t { maximum, absolute_sum, euclidean };

Norm norm_of(const Attributes& attributes) {
  return choice_attribute<Norm>(attributes, "norm", {"MAX", "L1", "L2"});
}

void normalizer_shape(Inference& inference) {
  if (inference.rank(0) != 1 && inference.rank(0) != 2) {
    reject("it takes [rows,features] or [features], not {}", inference.input(0).description());
  }
  same_shape(inference);
}

double norm_of_row(const HostKernels& kernels, std::span<const double> row, Norm norm) {
  double total = norm == Norm::maximum ? row[0] : 0;
  if (norm == Norm::euclidean && row.size() >= shortest_vector_row) {
    kernels.for_reals<double>().dot({row.data(), 1, 0}, row, {&total, 1, 0});
    return std::sqrt(total);
  }
  for (const double value : row) {
    if (norm == Norm::maximum) {
      total = value > total || std::isnan(value) ? value : total;
    } else {
      total += norm == Norm::euclidean ? value * value : std::abs(value);
    }
  }
  return norm == Norm::euclidean ? std::sqrt(total) : total;
}

/// A row whose norm is zero stays as it is.
void scale_row(std::span<const double> row, double norm, float* output) {
  const double factor = norm == 0 ? 1 : 1 / norm;
  if (std::isnormal(factor)) {
    std::ranges::transform(row, output, [&](double x) { return static_cast<float>(x * factor); });
  } else {
    std::ranges::transform(row, output, [&](double x) { return static_cast<float>(x / norm); });
  }
}

void compute_normalizer(Computation& computation) {
  const Norm norm = prepared<Norm>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  Tensor output(ElementType::float32, input.shape());
  float* results = output.values<float>().data();
  const int64_t length = std::max<int64_t>(input.shape().back(), 1);
  const auto normalize = [&](const Block& block) {
    const Run run{block.first * length, block.count * length};
    const Reservation scratch = reserve_wide_numbers(run.count);
    const auto values = std::make_unique_for_overwrite<double[]>(run.count);
    load_elements(input.type(), input.data(), run, values.get());
    for (int64_t start = 0; start < run.count; start += length) {
      const std::span<const double> row(&values[start], length);
      scale_row(row, norm_of_row(*computation.kernels, row, norm), results + run.offset + start);
    }
  };
  for_blocks(computation.threads, input.size() / length, rows_in_cache(length),
             cycles_per_element * static_cast<double>(length), normalize);
  computation.results.emplace_back(std::move(output));
}

}  // namespace

constexpr auto normalizer_table = std::to_array<Operator>({
    {.name = "ai.onnx.ml.Normalizer",
     .attributes = "norm",
     .accepts = Accepts::numbers,
     .import = [](Import& node) { node.attributes = prepare(norm_of(node.attributes)); },
     .type = [](const Inference& /*inference*/) { return ElementType::float32; },
     .shape = normalizer_shape,
     .compute = compute_normalizer},
});
extern constexpr OperatorTable normalizer_operators = normalizer_table;

}  // namespace tenon
