// The primitives that work on one row at a time: Normalize and Softmax.

#include <cmath>
#include <numeric>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

void softmax_in_place(std::span<double> row, bool logarithm, InterruptionPoll& poll) {
  double largest = -std::numeric_limits<double>::infinity();
  for (const double value : row) {
    largest = std::max(largest, value);
  }
  // The largest weights are exactly 1, and are counted apart so that log1p sees the others whole.
  double ties = 0;
  double rest = 0;
  for (const double value : row) {
    poll.count();
    const bool is_largest = value - largest == 0;
    ties += is_largest ? 1 : 0;
    rest += is_largest ? 0 : std::exp(value - largest);
  }
  const double log_total = std::log1p(ties - 1 + rest);
  for (double& value : row) {
    poll.count();
    value = logarithm ? value - largest - log_total : std::exp(value - largest) / (ties + rest);
  }
}

}  // namespace

double dot(const double* left, const double* right, int64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

void run(const Normalize& normalize, const Operation& operation, Addresses addresses) {
  CountedVector<double> values = read_all<double>(operation.inputs[0], addresses.input(0));
  const CountedVector<double> scale = read_all<double>(operation.inputs[1], addresses.input(1));
  const CountedVector<double> bias = read_all<double>(operation.inputs[2], addresses.input(2));
  const int64_t length = operation.output().shape[1];
  const auto count = static_cast<double>(length);
  InterruptionPoll poll;
  for (int64_t start = 0; start < std::ssize(values); start += length) {
    double* row = values.data() + start;
    const double mean = normalize.centered ? std::accumulate(row, row + length, 0.0) / count : 0;
    for (int64_t i = 0; i < length; ++i) {
      poll.count();
      row[i] -= mean;
    }
    const double deviation = std::sqrt(dot(row, row, length) / count + normalize.epsilon);
    for (int64_t i = 0; i < length; ++i) {
      poll.count();
      row[i] = row[i] / deviation * (scale.empty() ? 1 : scale[i]) + (bias.empty() ? 0 : bias[i]);
    }
  }
  write_all(operation.output(), addresses.output(), values);
}

void run(const Softmax& softmax, const Operation& operation, Addresses addresses) {
  Layout rows = operation.output();
  const int64_t length = rows.shape[1];
  std::swap(rows.shape[1], rows.shape.back());
  std::swap(rows.strides[1], rows.strides.back());
  CountedVector<double> values = read_all<double>(rows, addresses.input(0));
  InterruptionPoll poll;
  for (int64_t start = 0; start < std::ssize(values); start += length) {
    softmax_in_place(std::span(values).subspan(start, length), softmax.logarithm, poll);
  }
  write_all(rows, addresses.output(), values);
}

}  // namespace tenon::reference
