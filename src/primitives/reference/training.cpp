#include <cmath>
#include <numeric>

#include "primitives/dropout.h"
#include "primitives/reference.h"

namespace tenon::reference {
namespace {

using Numbers = CountedVector<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

Numbers read(const Operation& operation, Addresses addresses, size_t input) {
  return read_all<double>(operation.inputs[input], addresses.input(input));
}

void write(const Operation& operation, Addresses addresses, size_t output, const Numbers& values) {
  if (operation.outputs[output].is_present()) {
    write_all(operation.outputs[output], addresses.output(output), values);
  }
}

void add_scaled(double* target, const double* source, double factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    target[i] += source[i] * factor;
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

/// The rows of all heads are numbered in turn.
struct AttentionRows {
  AttentionRows(const DropoutAttention& primitive, const Operation& operation, Addresses addresses)
      : attention(primitive),
        query(read(operation, addresses, DropoutAttention::query)),
        key(read(operation, addresses, DropoutAttention::key)),
        value(read(operation, addresses, DropoutAttention::value)),
        mask(read(operation, addresses, DropoutAttention::mask)),
        row_keys(read(operation, addresses, DropoutAttention::row_keys)),
        column_keys(read(operation, addresses, DropoutAttention::column_keys)),
        queries(operation.inputs[DropoutAttention::query].extent(2)),
        keys(operation.inputs[DropoutAttention::key].extent(2)),
        head_size(operation.inputs[DropoutAttention::key].extent(3)) {}

  int64_t count() const { return std::ssize(query) / head_size; }
  /// Where a row's key and value in this column start.
  int64_t start_of(int64_t row, int64_t column) const {
    return (row / queries * keys + column) * head_size;
  }

  Numbers scores(int64_t row) const {
    Numbers result(keys, -infinity);
    const int64_t seen = attention.is_causal ? std::min(keys, row % queries + 1) : keys;
    for (int64_t column = 0; column < seen; ++column) {
      const double product = dot(&query[row * head_size], &key[start_of(row, column)], head_size);
      result[column] = product * attention.scale + (mask.empty() ? 0 : mask[row * keys + column]);
    }
    return result;
  }

  /// What dropout multiplies a weight by.
  double kept(int64_t row, int64_t column) const {
    if (row_keys.empty()) {
      return 1;
    }
    const std::uint32_t draw = dropout_draw(static_cast<std::uint32_t>(row_keys[row]),
                                            static_cast<std::uint32_t>(column_keys[column]));
    return draw < dropout_threshold(attention.ratio) ? 0 : 1 / (1.0 - attention.ratio);
  }

  DropoutAttention attention;
  Numbers query;
  Numbers key;
  Numbers value;
  Numbers mask;
  Numbers row_keys;
  Numbers column_keys;
  int64_t queries;
  int64_t keys;
  int64_t head_size;
};

double weight_of(double score, double log_sum) {
  return score == -infinity ? 0 : std::exp(score - log_sum);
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

void run(const DropoutAttention& attention, const Operation& operation, Addresses addresses) {
  const AttentionRows rows(attention, operation, addresses);
  Numbers result(rows.query.size());
  Numbers log_sums(rows.count());
  for (int64_t row = 0; row < rows.count(); ++row) {
    Interruption::check();
    const Numbers scores = rows.scores(row);
    log_sums[row] = log_sum_exp(scores);
    for (int64_t column = 0; column < rows.keys; ++column) {
      add_scaled(&result[row * rows.head_size], &rows.value[rows.start_of(row, column)],
                 weight_of(scores[column], log_sums[row]) * rows.kept(row, column), rows.head_size);
    }
  }
  write(operation, addresses, 0, result);
  write(operation, addresses, 1, log_sums);
}

void run(const AttentionGradient& attention, const Operation& operation, Addresses addresses) {
  const AttentionRows rows(attention.forward, operation, addresses);
  const Numbers result = read(operation, addresses, AttentionGradient::result);
  const Numbers log_sums = read(operation, addresses, AttentionGradient::log_sums);
  const Numbers gradients = read(operation, addresses, AttentionGradient::result_gradient);
  const int64_t head_size = rows.head_size;
  Numbers of_query(rows.query.size());
  Numbers of_key(rows.key.size());
  Numbers of_value(rows.value.size());
  for (int64_t row = 0; row < rows.count(); ++row) {
    Interruption::check();
    const Numbers scores = rows.scores(row);
    const double* gradient = &gradients[row * head_size];
    const double shift = dot(gradient, &result[row * head_size], head_size);
    for (int64_t column = 0; column < rows.keys; ++column) {
      const int64_t start = rows.start_of(row, column);
      const double weight = weight_of(scores[column], log_sums[row]);
      const double of_weight =
          dot(gradient, &rows.value[start], head_size) * rows.kept(row, column);
      const double of_product = weight * (of_weight - shift) * attention.forward.scale;
      add_scaled(&of_query[row * head_size], &rows.key[start], of_product, head_size);
      add_scaled(&of_key[start], &rows.query[row * head_size], of_product, head_size);
      add_scaled(&of_value[start], gradient, weight * rows.kept(row, column), head_size);
    }
  }
  write(operation, addresses, 0, of_query);
  write(operation, addresses, 1, of_key);
  write(operation, addresses, 2, of_value);
}

}  // namespace tenon::reference
