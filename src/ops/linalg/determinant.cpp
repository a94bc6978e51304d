// Det and com.microsoft.Inverse, by Gaussian elimination with partial pivoting, in float64.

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

/// Among the rows from `step` on, the one whose element in that column is largest.
int64_t pivot_row(const double* matrix, int64_t size, int64_t width, int64_t step) {
  int64_t pivot = step;
  for (int64_t other = step + 1; other < size; ++other) {
    const double candidate = matrix[other * width + step];
    pivot = std::abs(candidate) > std::abs(matrix[pivot * width + step]) || std::isnan(candidate)
                ? other
                : pivot;
  }
  return pivot;
}

/// Overwrites the matrix.
double determinant(double* matrix, int64_t size, InterruptionPoll& poll) {
  const auto row = [&](int64_t index) { return matrix + index * size; };
  // The exponent is kept apart, since a product may leave the range and come back.
  double mantissa = 1;
  int exponent = 0;
  for (int64_t step = 0; step < size && mantissa != 0; ++step) {
    const int64_t pivot = pivot_row(matrix, size, size, step);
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

void inverse_shape(Inference& inference) {
  determinant_shape(inference);
  same_shape(inference);
}

/// Turns the rows of [matrix, identity] into those of [identity, inverse].
void invert(double* rows, int64_t size, InterruptionPoll& poll) {
  const int64_t width = 2 * size;
  for (int64_t step = 0; step < size; ++step) {
    double* own = rows + step * width;
    if (const int64_t pivot = pivot_row(rows, size, width, step); pivot != step) {
      std::swap_ranges(own, own + width, rows + pivot * width);
    }
    std::transform(own, own + width, own,
                   [divisor = own[step]](double value) { return value / divisor; });
    for (double* other = rows; other < rows + size * width; other += width) {
      poll.count(width);
      const double factor = other[step];
      for (int64_t column = step; other != own && column < width; ++column) {
        other[column] -= factor * own[column];
      }
    }
  }
}

void compute_inverse(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  const int64_t size = input.shape().back();
  Tensor result(input.type(), input.shape());
  CountedVector<double> rows;
  InterruptionPoll poll;
  for (int64_t start = 0; start < input.size(); start += size * size) {
    rows.assign(2 * size * size, 0);
    for (int64_t row = 0; row < size; ++row) {
      load_elements(input.type(), input.data(), {start + row * size, size}, &rows[2 * row * size]);
      rows[(2 * row + 1) * size + row] = 1;
    }
    invert(rows.data(), size, poll);
    for (int64_t row = 0; row < size; ++row) {
      store_elements(input.type(), result.data(), {start + row * size, size},
                     &rows[(2 * row + 1) * size]);
    }
  }
  computation.results = {result};
}

}  // namespace

constexpr auto determinant_table = std::to_array<Operator>({
    {.name = "Det",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::grows},
     .shape = determinant_shape,
     .compute = compute_determinant},
    {.name = "com.microsoft.Inverse",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::grows},
     .shape = inverse_shape,
     .compute = compute_inverse},
});
extern constexpr OperatorTable determinant_operators = determinant_table;

}  // namespace tenon
