#include <cmath>
#include <numeric>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

using Numbers = CountedVector<double>;

Numbers read(const Operation& operation, Addresses addresses, size_t input) {
  return read_all<double>(operation.inputs[input], addresses.input(input));
}

void write(const Operation& operation, Addresses addresses, size_t output, const Numbers& values) {
  if (operation.outputs[output].is_present()) {
    write_all(operation.outputs[output], addresses.output(output), values);
  }
}

double log_sum_exp(std::span<const double> row) {
  double largest = std::numeric_limits<double>::lowest();
  for (const double value : row) {
    largest = std::max(largest, value);
  }
  double sum = 0;
  InterruptionPoll poll;
  for (const double value : row) {
    poll.count();
    sum += std::exp(value - largest);
  }
  return largest + std::log(sum);
}

}  // namespace

void run(const NormalizeGradient& normalize, const Operation& operation, Addresses addresses) {
  Numbers values = read(operation, addresses, 0);
  const Numbers scale = read(operation, addresses, 1);
  Numbers gradients = read(operation, addresses, 2);
  const int64_t length = operation.output().shape[1];
  const auto count = static_cast<double>(length);
  const auto mean_of = [&](const double* row) {
    return normalize.centered ? std::accumulate(row, row + length, 0.0) / count : 0;
  };
  Numbers of_scale(length);
  Numbers of_bias(length);
  InterruptionPoll poll;
  for (int64_t start = 0; start < std::ssize(values); start += length) {
    poll.count(length);
    double* row = &values[start];
    double* gradient = &gradients[start];
    const double mean = mean_of(row);
    std::for_each(row, row + length, [&](double& value) { value -= mean; });
    const double factor = 1 / std::sqrt(dot(row, row, length) / count + normalize.epsilon);
    for (int64_t i = 0; i < length; ++i) {
      row[i] *= factor;
      of_scale[i] += gradient[i] * row[i];
      of_bias[i] += gradient[i];
      gradient[i] *= scale.empty() ? 1 : scale[i];
    }
    const double shift = mean_of(gradient);
    const double slope = dot(gradient, row, length) / count;
    for (int64_t i = 0; i < length; ++i) {
      gradient[i] = (gradient[i] - shift - row[i] * slope) * factor;
    }
  }
  write(operation, addresses, 0, gradients);
  write(operation, addresses, 1, of_scale);
  write(operation, addresses, 2, of_bias);
}

void run(const LogSumExp& /*primitive*/, const Operation& operation, Addresses addresses) {
  const Numbers values = read(operation, addresses, 0);
  const int64_t length = operation.inputs[0].shape[1];
  Numbers sums(operation.output().size());
  InterruptionPoll poll;
  for (int64_t row = 0; row < std::ssize(sums); ++row) {
    poll.count(length);
    sums[row] = log_sum_exp(std::span(values).subspan(row * length, length));
  }
  write(operation, addresses, 0, sums);
}

void run(const CrossEntropyGradient& /*primitive*/, const Operation& operation,
         Addresses addresses) {
  Numbers values = read(operation, addresses, 0);
  const Numbers log_sums = read(operation, addresses, 1);
  const Numbers labels = read(operation, addresses, 2);
  const Numbers factors = read(operation, addresses, 3);
  const int64_t length = operation.output().shape[1];
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    poll.count();
    const int64_t row = index / length;
    const double wanted = static_cast<double>(index % length) == labels[row] ? 1 : 0;
    const double error = std::exp(values[index] - log_sums[row]) - wanted;
    values[index] = factors[row] == 0 ? 0 : error * factors[row];
  }
  write(operation, addresses, 0, values);
}

void run(const ColumnMoments& /*primitive*/, const Operation& operation, Addresses addresses) {
  const Numbers values = read(operation, addresses, 0);
  const auto rows = static_cast<double>(operation.inputs[0].shape[0]);
  Numbers means(operation.output().size());
  Numbers variances(means.size());
  InterruptionPoll poll;
  for (size_t index = 0; index < values.size(); ++index) {
    poll.count();
    means[index % means.size()] += values[index];
  }
  for (double& mean : means) {
    mean /= rows;
  }
  for (size_t index = 0; index < values.size(); ++index) {
    poll.count();
    const double centered = values[index] - means[index % means.size()];
    variances[index % means.size()] += centered * centered / rows;
  }
  write(operation, addresses, 0, means);
  write(operation, addresses, 1, variances);
}

void run(const GroupFactors& primitive, const Operation& operation, Addresses addresses) {
  const Numbers values = read(operation, addresses, 0);
  const Numbers scales = read(operation, addresses, 1);
  const Numbers biases = read(operation, addresses, 2);
  const int64_t pixels = operation.inputs[0].shape[1];
  const int64_t channels = operation.inputs[0].shape[2];
  const int64_t group = primitive.group;
  const bool has_centers = operation.outputs[2].is_present();
  Numbers factors(operation.output().size());
  Numbers shifts(factors.size());
  Numbers centers(factors.size());
  InterruptionPoll poll;
  for (int64_t first = 0; first < std::ssize(factors); first += group) {
    const auto mean_of = [&](auto term) {
      double sum = 0;
      for (int64_t index = 0; index < pixels * group; ++index) {
        poll.count();
        const int64_t pixel = first / channels * pixels + index / group;
        sum += term(values[pixel * channels + first % channels + index % group]);
      }
      return sum / static_cast<double>(pixels * group);
    };
    const double mean = mean_of([](double x) { return x; });
    const double variance = mean_of([&](double x) { return (x - mean) * (x - mean); });
    for (int64_t index = first; index < first + group; ++index) {
      const int64_t parameter = index % channels * std::ssize(scales) / channels;
      centers[index] = mean;
      factors[index] = scales[parameter] / std::sqrt(variance + primitive.epsilon);
      shifts[index] = biases[parameter] - (has_centers ? 0 : mean * factors[index]);
    }
  }
  write(operation, addresses, 0, factors);
  write(operation, addresses, 1, shifts);
  if (has_centers) {
    write(operation, addresses, 2, centers);
  }
}

void run(const ColumnSums& /*primitive*/, const Operation& operation, Addresses addresses) {
  const Numbers gradients = read(operation, addresses, 0);
  const Numbers values = read(operation, addresses, 1);
  const Numbers means = read(operation, addresses, 2);
  Numbers sums(means.size());
  Numbers products(means.size());
  InterruptionPoll poll;
  for (size_t index = 0; index < values.size(); ++index) {
    poll.count();
    const size_t column = index % means.size();
    sums[column] += gradients[index];
    products[column] += gradients[index] * (values[index] - means[column]);
  }
  write(operation, addresses, 0, sums);
  write(operation, addresses, 1, products);
}

}  // namespace tenon::reference
