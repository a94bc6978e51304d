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

void run(const ColumnMoments& primitive, const Operation& operation, Addresses addresses) {
  const Numbers values = read(operation, addresses, 0);
  const auto group = static_cast<size_t>(std::max<int64_t>(primitive.group, 1));
  const auto rows = static_cast<size_t>(operation.inputs[0].extent(-2));
  const auto columns = static_cast<size_t>(operation.inputs[0].extent(-1));
  const auto count = static_cast<double>(rows * group);
  // The first column of an element's group.
  const auto leader_of = [&](size_t index) {
    return index / (rows * columns) * columns + index % columns / group * group;
  };
  Numbers means(operation.output().size());
  Numbers variances(means.size());
  InterruptionPoll poll;
  for (size_t index = 0; index < values.size(); ++index) {
    poll.count();
    means[leader_of(index)] += values[index];
  }
  for (double& mean : means) {
    mean /= count;
  }
  for (size_t index = 0; index < values.size(); ++index) {
    poll.count();
    const double centered = values[index] - means[leader_of(index)];
    variances[leader_of(index)] += centered * centered / count;
  }
  for (size_t column = 0; column < means.size(); ++column) {
    means[column] = means[column / group * group];
    variances[column] = variances[column / group * group];
  }
  write(operation, addresses, 0, means);
  write(operation, addresses, 1, variances);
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
