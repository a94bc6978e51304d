#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

constexpr int64_t longest_short_row = 24;
constexpr int64_t softmax_block = 128;

/// Short rows are turned into columns, so that vectors run across many of them.
Step prepare_short_softmax(const Machine& machine, int64_t rows, int64_t length) {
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
            kernels.softmax_columns({turned.data(), softmax_block}, length, count);
            kernels.transpose({turned.data(), softmax_block},
                              {launch.addresses.output<float>() + first * length, length}, length,
                              count);
          }
        });
  }};
}

}  // namespace

Step prepare(const Machine& machine, const Normalize& normalize, const Operation& operation) {
  const int64_t length = operation.output().shape[1];
  return for_each_row(machine, operation.output().shape[0], length, 0.75,
                      [&machine, &normalize, length](Addresses addresses, int64_t row) {
                        machine.kernels.normalize_row(
                            normalize, addresses.input<float>(0) + row * length,
                            addresses.input<float>(1), addresses.input<float>(2),
                            addresses.output<float>() + row * length, length);
                      });
}

Step prepare(const Machine& machine, const Softmax& softmax, const Operation& operation) {
  const int64_t length = operation.output().shape[1];
  if (!softmax.logarithm && length <= longest_short_row) {
    return prepare_short_softmax(machine, operation.output().shape[0], length);
  }
  const auto work = [&machine, &softmax, length](Addresses addresses, int64_t row) {
    const float* input = addresses.input<float>(0) + row * length;
    float* output = addresses.output<float>() + row * length;
    if (softmax.logarithm) {
      machine.kernels.log_softmax_row(input, output, length);
    } else {
      machine.kernels.softmax_row(input, output, length);
    }
  };
  return for_each_row(machine, operation.output().shape[0], length, 1.5, work);
}

}  // namespace tenon::cpu
