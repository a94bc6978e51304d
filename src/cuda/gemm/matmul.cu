// What a matmul needs beside cuBLASLt: the GEMMs that it does not take, and the epilogue.

#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// For integers, and for a K of 0. A thread for each result.
extern "C" __global__ void multiply(const __grid_constant__ MatMulArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const Index left = offset_at(a.extents, a.left, i);
    const Index right = offset_at(a.extents, a.right, i);
    Number sum = 0;
    for (Index k = 0; k < a.k_size; ++k) {
      sum = op_add(sum, op_multiply(read(a.left.data, left + k),
                                    read(a.right.data, right + k * a.right_k_stride)));
    }
    write(a.output, i, sum);
  }
}

template <int Count>
__device__ void finish_sums(const EpilogueArguments& a) {
  for (Index i = thread_index() * Count; i < a.count; i += thread_count() * Count) {
    Lanes<Element, Count> sums = load_optional<Element, Count>(a.sums, i);
    const Lanes<Element, Count> bias = load_optional<Element, Count>(a.bias, i % a.columns);
    const Lanes<Element, Count> residual = load_optional<Element, Count>(a.residual, i);
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      const Number sum = widen(sums.at[j]) + widen(bias.at[j]) + widen(residual.at[j]);
      sums.at[j] = convert<Element>(clamp_and_activate(a, sum));
    }
    store_lanes(static_cast<Element*>(a.sums) + i, sums);
  }
}

/// In place. Only GEMMs of floats have one.
extern "C" __global__ void epilogue(const __grid_constant__ EpilogueArguments a) {
  pdl_wait_then_launch();
  constexpr int wide_lanes = sizeof(Element) <= 2 ? 8 : 4;
  if (a.columns % wide_lanes == 0) {
    finish_sums<wide_lanes>(a);
  } else {
    finish_sums<1>(a);
  }
}

}  // namespace tenon::cuda
