// Det, by Gaussian elimination with partial pivoting, in float64.

#include <cmath>

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"
#include "ops/framework/computation.h"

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
double determinant(double* matrix, int64_t size, InterruptionPoll& poll) {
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
      poll.count(size - step);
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
  CountedVector<double> matrix(input.size() == 0 ? 0 : size * size);
  CountedVector<double> results(element_count(computation.output_shape()));
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(results); ++index) {
    poll.count();
    load_elements(input.type(), input.data(), {index * size * size, size * size}, matrix.data());
    results[index] = determinant(matrix.data(), size, poll);
  }
  computation.results = {make_tensor(input.type(), computation.output_shape(), results)};
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "Det",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::grows},
     .shape = determinant_shape,
     .compute = compute_determinant},
});
extern constexpr OperatorTable determinant_operators = operators;

}  // namespace tenon
