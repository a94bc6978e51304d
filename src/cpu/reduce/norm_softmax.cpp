#include <cmath>

#include "cpu/device/native_types.h"
#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

constexpr int64_t longest_short_row = 48;
constexpr int64_t softmax_block = 128;

/// Short rows are turned into columns, so that vectors run across many of them.
Step prepare_short_softmax(const Machine& machine, Softmax softmax, int64_t rows, int64_t length) {
  return {[=, &machine](const Launch& launch) {
    const Kernels& kernels = machine.kernels;
    machine.for_ranges(
        ceil_div(rows, softmax_block), static_cast<double>(3 * softmax_block * length),
        [&](int64_t begin, int64_t end, int) {
          std::array<float, longest_short_row * softmax_block> turned;
          for (int64_t first = begin * softmax_block; first < std::min(end * softmax_block, rows);
               first += softmax_block) {
            const int64_t count = std::min(softmax_block, rows - first);
            kernels.transpose({launch.addresses.input<float>(0) + first * length, length},
                              {turned.data(), softmax_block}, count, length);
            kernels.softmax_columns(softmax, turned.data(), {turned.data(), softmax_block}, length,
                                    count);
            kernels.transpose({turned.data(), softmax_block},
                              {launch.addresses.output<float>() + first * length, length}, length,
                              count);
          }
        });
  }};
}

Step prepare_column_softmax(const Machine& machine, Softmax softmax, const Shape& shape) {
  const int64_t length = shape[1];
  const int64_t inner = shape[2];
  const int64_t strips = ceil_div(inner, softmax_block);
  return for_each_row(machine, shape[0] * strips, length * std::min(inner, softmax_block), 1.5,
                      [=, &machine](Addresses addresses, int64_t task) {
                        const int64_t column = task % strips * softmax_block;
                        const int64_t first = task / strips * length * inner + column;
                        machine.kernels.softmax_columns(softmax, addresses.input<float>(0) + first,
                                                        {addresses.output<float>() + first, inner},
                                                        length,
                                                        std::min(softmax_block, inner - column));
                      });
}

/// `weights` has the exponentials of the row's distances from its largest element.
void finish_softmax(bool logarithm, const void* row, double largest, std::span<double> weights) {
  // The largest weights are exactly 1, and are counted apart so that log1p sees the others whole.
  double ties = 0;
  double rest = 0;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const double tie = read_element<double>(row, i) - largest == 0 ? 1 : 0;
    ties += tie;
    rest += weights[i] - tie;
  }
  const double last = logarithm ? std::log1p(ties - 1 + rest) : ties + rest;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    weights[i] = logarithm ? read_element<double>(row, i) - largest - last : weights[i] / last;
  }
}

}  // namespace

Step prepare_float64(const Machine& machine, const Softmax& softmax, const Operation& operation) {
  const int64_t length = operation.output().shape[1];
  if (length > 16 * InterruptionPoll::interval) {
    // Only that can be stopped within a row.
    return reference_step(operation);
  }
  const Fold find_largest = machine.kernels.fold_for(Opcode::maximum, ElementType::float64);
  return {[=, &machine, &softmax, &operation](const Launch& launch) {
    machine.for_ranges(operation.output().shape[0], static_cast<double>(10 * length + 20),
                       [&](int64_t begin, int64_t end, int) {
                         std::array<double, softmax_block> largest;
                         const int64_t together =
                             std::clamp<int64_t>(1024 / length, 1, softmax_block);
                         for (; begin < end; begin += together) {
                           const int64_t rows = std::min(together, end - begin);
                           const double* input = launch.addresses.input<double>(0) + begin * length;
                           const std::span weights(
                               launch.addresses.output<double>() + begin * length, rows * length);
                           find_largest(input, rows, length, largest.data());
                           for (int64_t row = 0; row < rows; ++row) {
                             for (int64_t i = row * length; i < (row + 1) * length; ++i) {
                               weights[i] = read_element<double>(input, i) - largest[row];
                             }
                           }
                           machine.kernels.exponentiate(weights);
                           for (int64_t row = 0; row < rows; ++row) {
                             finish_softmax(softmax.logarithm, input + row * length, largest[row],
                                            weights.subspan(row * length, length));
                           }
                         }
                       });
  }};
}

Step prepare_float64(const Machine& machine, const Normalize& normalize,
                     const Operation& operation) {
  const int64_t length = operation.output().shape[1];
  if (length > 16 * InterruptionPoll::interval) {
    return reference_step(operation);
  }
  const auto work = [normalize, length](Addresses addresses, int64_t row) {
    const double* input = addresses.input<double>(0) + row * length;
    const auto mean_of = [&](auto term) {
      // Several chains hide each other's latency.
      std::array<double, 4> sums{};
      int64_t i = 0;
      for (; i + 4 <= length; i += 4) {
        for (int chain = 0; chain < 4; ++chain) {
          sums[chain] += term(read_element<double>(input, i + chain));
        }
      }
      for (; i < length; ++i) {
        sums[0] += term(read_element<double>(input, i));
      }
      return (sums[0] + sums[1] + (sums[2] + sums[3])) / static_cast<double>(length);
    };
    const double mean = normalize.centered ? mean_of([](double x) { return x; }) : 0;
    const double variance = mean_of([=](double x) { return (x - mean) * (x - mean); });
    const double factor = 1 / std::sqrt(variance + normalize.epsilon);
    const void* scale = addresses.input(1);
    const void* bias = addresses.input(2);
    double* output = addresses.output<double>() + row * length;
    for (int64_t i = 0; i < length; ++i) {
      output[i] = (read_element<double>(input, i) - mean) * factor *
                      (scale == nullptr ? 1 : read_element<double>(scale, i)) +
                  (bias == nullptr ? 0 : read_element<double>(bias, i));
    }
  };
  return for_each_row(machine, operation.output().shape[0], length, 2, work);
}

Step prepare(const Machine& machine, const Normalize& normalize, const Operation& operation) {
  const int64_t length = operation.output().shape[1];
  const auto work = [=, &machine](Addresses addresses, int64_t first, int64_t count) {
    machine.kernels.normalize_rows(normalize, addresses.input<float>(0) + first * length,
                                   addresses.input<float>(1), addresses.input<float>(2),
                                   addresses.output<float>() + first * length, count, length);
  };
  return for_row_ranges(machine, operation.output().shape[0], length, 0.75, work);
}

Step prepare(const Machine& machine, const Softmax& softmax, const Operation& operation) {
  const int64_t length = operation.output().shape[1];
  if (operation.output().rank() > 2) {
    return prepare_column_softmax(machine, softmax, operation.output().shape);
  }
  const int64_t rows = operation.output().shape[0];
  if (length <= longest_short_row) {
    return prepare_short_softmax(machine, softmax, rows, length);
  }
  const auto kernel =
      softmax.logarithm ? machine.kernels.log_softmax_rows : machine.kernels.softmax_rows;
  return for_row_ranges(machine, rows, length, 1.5,
                        [=](Addresses addresses, int64_t first, int64_t count) {
                          kernel(addresses.input<float>(0) + first * length,
                                 addresses.output<float>() + first * length, count, length);
                        });
}

}  // namespace tenon::cpu
