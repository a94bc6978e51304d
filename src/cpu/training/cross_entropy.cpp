// The two halves of a cross-entropy: a few row kernels, over pieces that stay in the cache.

#include <cmath>

#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

constexpr int64_t piece_length = 2048;

void exponentiate(const Kernels& kernels, float shift, const float* input, float* output,
                  int64_t count) {
  apply_ramp(kernels, 1, -shift, input, output, count);
  kernels.unary(Opcode::exp, {output}, {output}, 1, count);
}

}  // namespace

Step prepare(const Machine& machine, const LogSumExp& /*primitive*/, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  if (input.type != ElementType::float32) {
    return reference_step(operation);
  }
  const int64_t length = input.shape[1];
  return {[=, &machine, &input](const Launch& launch) {
    const Kernels& kernels = machine.kernels;
    machine.for_ranges(
        input.shape[0], static_cast<double>(50 + length), [&](int64_t begin, int64_t end, int) {
          std::array<float, piece_length> piece;
          for (int64_t row = begin; row < end; ++row) {
            const float* values = launch.addresses.input<float>(0) + row * input.strides[0];
            const auto largest =
                static_cast<float>(kernels.reduce_row(Reduce::Kind::maximum, values, length));
            double sum = 0;
            for (int64_t first = 0; first < length; first += piece_length) {
              const int64_t count = std::min(piece_length, length - first);
              exponentiate(kernels, largest, values + first, piece.data(), count);
              sum += kernels.reduce_row(Reduce::Kind::sum, piece.data(), count);
            }
            launch.addresses.output<float>()[row] = static_cast<float>(largest + std::log(sum));
          }
        });
  }};
}

Step prepare(const Machine& machine, const CrossEntropyGradient& /*primitive*/,
             const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const int64_t length = input.shape[1];
  return {[=, &machine, &input, &operation](const Launch& launch) {
    const Addresses at = launch.addresses;
    machine.for_ranges(
        input.shape[0], static_cast<double>(50 + length), [&](int64_t begin, int64_t end, int) {
          for (int64_t row = begin; row < end; ++row) {
            float* result = at.output<float>() + row * operation.output().strides[0];
            const float factor = at.input<float>(3)[row];
            if (factor == 0) {
              std::fill_n(result, length, 0.0F);
              continue;
            }
            exponentiate(machine.kernels, at.input<float>(1)[row],
                         at.input<float>(0) + row * input.strides[0], result, length);
            if (const int64_t label = at.input<int64_t>(2)[row]; label >= 0 && label < length) {
              result[label] -= 1;
            }
            apply_ramp(machine.kernels, factor, 0, result, result, length);
          }
        });
  }};
}

}  // namespace tenon::cpu
