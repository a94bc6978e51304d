// Normalize and Softmax: a warp for each row.

#include "grid.cuh"
#include "numbers.cuh"

namespace tenon::cuda {

/// The sum of term(i) for i below `length`, in every lane.
template <typename Term>
__device__ Number sum_of(Index length, Term term) {
  Number total = 0;
  for (Index i = lane(); i < length; i += warp_threads) {
    total += term(i);
  }
  return warp_sum(total);
}

/// It passes over NaN, which reaches the results through the sum instead.
__device__ Number warp_max(Number value) {
  return across_warp(value, [](Number left, Number right) { return fmax(left, right); });
}

extern "C" __global__ void normalize(const __grid_constant__ NormalizeArguments a) {
  await_earlier_kernels();
  for (Index row = warp_index(); row < a.rows; row += warp_count()) {
    // The mean is held in two parts. The second is what rounding the first lost.
    Number mean = 0;
    Number lost = 0;
    const auto centered = [&](Index i) { return read(a.input, row * a.length + i) - mean - lost; };
    if (a.centered) {
      mean = sum_of(a.length, centered) / a.length;
      lost = sum_of(a.length, centered) / a.length;
    }
    const Number variance =
        sum_of(a.length, [&](Index i) { return centered(i) * centered(i); }) / a.length;
    const Number factor = 1 / sqrt(variance + a.epsilon);
    for (Index i = lane(); i < a.length; i += warp_threads) {
      const Number scale = a.scale == nullptr ? 1 : read(a.scale, i);
      const Number bias = a.bias == nullptr ? 0 : read(a.bias, i);
      write(a.output, row * a.length + i, centered(i) * factor * scale + bias);
    }
  }
}

extern "C" __global__ void softmax(const __grid_constant__ SoftmaxArguments a) {
  await_earlier_kernels();
  for (Index row = warp_index(); row < a.rows; row += warp_count()) {
    Number largest = lowest();
    for (Index i = lane(); i < a.length; i += warp_threads) {
      largest = fmax(largest, read(a.input, row * a.length + i));
    }
    largest = warp_max(largest);
    const auto shifted = [&](Index i) { return read(a.input, row * a.length + i) - largest; };
    // The largest weights are exactly 1, and are counted apart so that log1p sees the others whole.
    const Number ties = sum_of(a.length, [&](Index i) { return shifted(i) == 0 ? 1 : 0; });
    const Number rest =
        sum_of(a.length, [&](Index i) { return shifted(i) == 0 ? 0 : exp(shifted(i)); });
    const Number log_total = log1p(ties - 1 + rest);
    for (Index i = lane(); i < a.length; i += warp_threads) {
      write(a.output, row * a.length + i,
            a.logarithm ? shifted(i) - log_total : exp(shifted(i)) / (ties + rest));
    }
  }
}

}  // namespace tenon::cuda
