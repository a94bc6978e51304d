// What a matmul needs beside cuBLASLt: the products that it does not take, and the epilogue.

#include "grid.cuh"
#include "numbers.cuh"

namespace tenon::cuda {

/// For integers, and for a depth of 0. A thread for each result.
extern "C" __global__ void multiply(const __grid_constant__ MatMulArguments a) {
  await_earlier_kernels();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const Index left = offset_at(a.extents, a.left, i);
    const Index right = offset_at(a.extents, a.right, i);
    Number sum = 0;
    for (Index k = 0; k < a.depth; ++k) {
      sum = op_add(sum, op_multiply(read(a.left.data, left + k),
                                    read(a.right.data, right + k * a.right_depth_stride)));
    }
    write(a.output, i, sum);
  }
}

/// In place. Only products of floats have one.
extern "C" __global__ void epilogue(const __grid_constant__ EpilogueArguments a) {
  await_earlier_kernels();
  for (Index i = thread_index(); i < a.count; i += thread_count()) {
    Number sum = read(a.sums, i);
    sum += a.bias == nullptr ? 0 : read(a.bias, i % a.columns);
    sum += a.residual == nullptr ? 0 : read(a.residual, i);
    sum = op_minimum<Number>(op_maximum<Number>(sum, a.low), a.high);
    write(a.sums, i, activate(a.activation, sum));
  }
}

}  // namespace tenon::cuda
