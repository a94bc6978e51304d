// Det, by Gaussian elimination with partial pivoting, in float64.

#include <cmath>

#include "base/elements.h"
#include "base/memory_budget.h"
#include "ops/core/computation.h"

namespace tenon {
namespace {

void determinant_shape(Inference& inference) {
  const Dims& shape = inference.shape(0);
  if (shape.size() < 2 || known_to_differ(shape.back(), shape[shape.size() - 2])) {
    reject("it takes square matrices, not {}", inference.input(0).description());
  }
  inference.set_shape({shape.begin(), shape.end() - 2});
}

/// Overwrites the matrix.
double determinant(double* matrix, int64_t size) {
  const auto row = [&](int64_t index) { return matrix + index * size; };
  // The exponent is kept apart, since a product may leave the range and come back.
  double mantissa = 1;
  int exponent = 0;
  for (int64_t step = 0; step < size && mantissa != 0; ++step) {
    int64_t pivot = step;
    for (int64_t other = step + 1; other < size; ++other) {
      const double candidate = row(other)[step];
      pivot =
          std::abs(candidate) > std::abs(row(pivot)[step]) || std::isnan(candidate) ? other : pivot;
    }
    if (pivot != step) {
      std::swap_ranges(row(step), row(step + 1), row(pivot));
      mantissa = -mantissa;
    }
    int shift = 0;
    mantissa = std::frexp(mantissa * row(step)[step], &shift);
    exponent += shift;
    for (int64_t below = step + 1; below < size; ++below) {
      const double factor = row(below)[step] / row(step)[step];
      for (int64_t column = step + 1; column < size; ++column) {
        row(below)[column] -= factor * row(step)[column];
      }
    }
  }
  return std::ldexp(mantissa, exponent);
}

void compute_determinant(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  const int64_t size = input.shape().back();
  const Reservation copy = reserve_wide_numbers(input.size());
  std::vector<double> matrices = elements_of<double>(input);
  std::vector<double> results(element_count(computation.output_shape()));
  for (int64_t index = 0; index < std::ssize(results); ++index) {
    results[index] = determinant(matrices.data() + index * size * size, size);
  }
  computation.results = {make_tensor(input.type(), computation.output_shape(), results)};
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "Det",
     .accepts = Accepts::floats,
     .shape = determinant_shape,
     .compute = compute_determinant},
});

}  // namespace

std::span<const Operator> determinant_operators() {
  return operators;
}

}  // namespace tenon
