#include <cmath>

#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

/// Rows whose parts of the scale's and the bias's gradients are summed by one task.
constexpr int64_t block_rows = 32;

struct NormalizedRow {
  const Kernels& kernels;
  const NormalizeGradient& primitive;
  int64_t length;
  const float* scale;
  /// Room for a row each.
  float* normalized;
  float* products;

  float mean_of(const float* row) const {
    return static_cast<float>(kernels.reduce_row(Reduce::Kind::sum, row, length) /
                              static_cast<double>(length));
  }
  void combine(Opcode opcode, const float* left, const float* right, float* output) const {
    kernels.binary(opcode, left, right, output, length);
  }

  /// Adds to the two sums, and writes the gradient of x.
  void differentiate(const float* x, const float* gradient, float* of_scale, float* of_bias,
                     float* result) const {
    apply_ramp(kernels, 1, primitive.centered ? -mean_of(x) : 0, x, normalized, length);
    combine(Opcode::multiply, normalized, normalized, products);
    const float factor = 1 / std::sqrt(mean_of(products) + primitive.epsilon);
    apply_ramp(kernels, factor, 0, normalized, normalized, length);
    combine(Opcode::multiply, gradient, normalized, products);
    combine(Opcode::add, of_scale, products, of_scale);
    combine(Opcode::add, of_bias, gradient, of_bias);
    if (scale != nullptr) {
      combine(Opcode::multiply, products, scale, products);
      combine(Opcode::multiply, gradient, scale, result);
      gradient = result;
    }
    apply_ramp(kernels, mean_of(products), primitive.centered ? mean_of(gradient) : 0, normalized,
               normalized, length);
    combine(Opcode::subtract, gradient, normalized, result);
    apply_ramp(kernels, factor, 0, result, result, length);
  }
};

}  // namespace

Step prepare(const Machine& machine, const NormalizeGradient& primitive,
             const Operation& operation) {
  const int64_t rows = operation.output().shape[0];
  const int64_t length = operation.output().shape[1];
  const int64_t blocks = ceil_div(rows, block_rows);
  const auto cycles = static_cast<double>(2 * block_rows * length);
  ScratchLayout scratch;
  const auto sums = scratch.take(2 * blocks * length);
  const auto buffer = scratch.take_own(2 * length, machine.threads);
  const auto run = [=, &machine, &primitive](const Launch& launch) {
    const Addresses at = launch.addresses;
    machine.for_ranges(blocks, cycles, [&](int64_t begin, int64_t end, int slot) {
      const NormalizedRow worker{machine.kernels,
                                 primitive,
                                 length,
                                 at.input<float>(1),
                                 buffer.in(launch, slot),
                                 buffer.in(launch, slot) + length};
      std::fill(sums.in(launch) + 2 * begin * length, sums.in(launch) + 2 * end * length, 0.0F);
      for (int64_t row = begin * block_rows; row < std::min(end * block_rows, rows); ++row) {
        float* own = sums.in(launch) + 2 * (row / block_rows) * length;
        worker.differentiate(at.input<float>(0) + row * length, at.input<float>(2) + row * length,
                             own, own + length, at.output<float>() + row * length);
      }
    });
    float* totals = sums.in(launch);
    for (int64_t block = 1; block < blocks; ++block) {
      machine.kernels.binary(Opcode::add, totals, totals + 2 * block * length, totals, 2 * length);
    }
    for (const size_t output : {1, 2}) {
      if (at.output(output) != nullptr) {
        std::copy_n(totals + (output - 1) * length, length, at.output<float>(output));
      }
    }
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
