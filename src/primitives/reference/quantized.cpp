// The GEMMs of quantised operands: QuantizedGemm and BlockMatMul.

#include <cmath>

#include "primitives/reference.h"
#include "primitives/window.h"

namespace tenon::reference {
namespace {

/// An optional input with one value, or one for each filter.
template <typename Wide>
struct Parameter {
  Parameter(const Operation& operation, Addresses addresses, size_t input, Wide fallback)
      : values(read_all<Wide>(operation.inputs[input], addresses.input(input))) {
    if (values.empty()) {
      values = {fallback};
    }
  }

  Wide operator[](int64_t index) const { return values[index % values.size()]; }

  CountedVector<Wide> values;
};

/// `Sum` is int64_t, or double for float8.
template <typename Sum>
CountedVector<Sum> exact_sums(const QuantizedGemm& gemm, const Operation& operation,
                              Addresses addresses) {
  const Layout& input = operation.inputs[0];
  const Layout& output = operation.output();
  const CountedVector<Sum> quants = read_all<Sum>(input, addresses.input(0));
  const CountedVector<Sum> weights = read_all<Sum>(operation.inputs[1], addresses.input(1));
  const Parameter<Sum> input_zero_point(operation, addresses, QuantizedGemm::input_zero_point, 0);
  const Parameter<Sum> weight_zeros(operation, addresses, QuantizedGemm::weight_zeros, 0);
  const Parameter<Sum> sum_bias(operation, addresses, QuantizedGemm::sum_bias, 0);
  const int64_t filters = output.extent(-1);
  const int64_t channels = input.extent(-1) / gemm.groups;
  const int64_t taps = tap_count(gemm.window);
  CountedVector<Sum> sums(output.size());
  InterruptionPoll poll;
  for (int64_t index = 0; index < output.size(); ++index) {
    poll.count(1 + taps * channels);
    const int64_t filter = index % filters;
    const int64_t first_channel = filter / (filters / gemm.groups) * channels;
    Sum sum = sum_bias[filter];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Tap at = locate_tap(gemm.window, input, output, index / filters, tap);
      for (int64_t channel = 0; at.place == Tap::Place::inside && channel < channels; ++channel) {
        sum += (quants[at.offset + first_channel + channel] - input_zero_point[0]) *
               (weights[(filter * channels + channel) * taps + tap] - weight_zeros[filter]);
      }
    }
    sums[index] = std::is_integral_v<Sum> ? static_cast<std::int32_t>(sum) : sum;
  }
  return sums;
}

/// A float8 is rounded when it is stored.
double to_quant(const Quantization& quants, double value) {
  if (!is_integer(quants.type)) {
    return std::clamp(value / quants.scale, -largest_float8, largest_float8);
  }
  return std::clamp<double>(std::nearbyint(value / quants.scale) + quants.zero, quants.lowest(),
                            quants.highest());
}

double from_quant(const Quantization& quants, double quant) {
  return (quant - quants.zero) * quants.scale;
}

}  // namespace

void run(const QuantizedGemm& gemm, const Operation& operation, Addresses addresses) {
  CountedVector<double> sums;
  if (is_integer(operation.inputs[0].type)) {
    const CountedVector<int64_t> integers = exact_sums<int64_t>(gemm, operation, addresses);
    sums.assign(integers.begin(), integers.end());
  } else {
    sums = exact_sums<double>(gemm, operation, addresses);
  }
  if (operation.output().type == ElementType::int32) {
    write_all(operation.output(), addresses.output(), sums);
    return;
  }
  const Parameter<double> scales(operation, addresses, QuantizedGemm::scales, 1);
  const Parameter<double> bias(operation, addresses, Epilogue::bias, 0);
  const Parameter<double> residual(operation, addresses, Epilogue::residual, 0);
  CountedVector<double> results(sums.size());
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(sums); ++index) {
    poll.count();
    double y = sums[index] * scales[index] + bias[index];
    if (gemm.rounding) {
      y = from_quant(gemm.rounding->from, to_quant(gemm.rounding->to, y));
    }
    y += gemm.residual ? from_quant(*gemm.residual, residual[index]) : residual[index];
    y = activate(gemm.epilogue, y);
    results[index] = gemm.output ? to_quant(*gemm.output, y) : y;
  }
  write_all(operation.output(), addresses.output(), results);
}

void run(const BlockMatMul& matmul, const Operation& operation, Addresses addresses) {
  const CountedVector<double> left = read_all<double>(operation.inputs[0], addresses.input(0));
  const CountedVector<int64_t> words = read_all<int64_t>(operation.inputs[1], addresses.input(1));
  const Parameter<double> scales(operation, addresses, BlockMatMul::scales, 1);
  const Parameter<double> zeros(operation, addresses, BlockMatMul::zeros, matmul.middle_quant());
  const int64_t k_size = operation.inputs[0].shape[1];
  const int64_t columns = operation.output().shape[1];
  const int64_t per_word = matmul.quants_per_word();
  CountedVector<double> sums(operation.output().size());
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(sums); ++index) {
    poll.count(k_size);
    for (int64_t k = 0; k < k_size; ++k) {
      const int64_t place = index % columns * round_up(k_size, matmul.block_size) + k;
      const int64_t block = place / matmul.block_size;
      const double quant = matmul.quant_in(words[place / per_word], place);
      sums[index] += left[index / columns * k_size + k] * (quant - zeros[block]) * scales[block];
    }
  }
  finish_sums(matmul.epilogue, operation, addresses, std::move(sums));
}

}  // namespace tenon::reference
