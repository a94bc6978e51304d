// RoPE: a warp for each token, which turns some of its heads. The program that works out the
// positions may be joined with it; see joined.cuh.

#include "cuda/attention/attention_parameters.h"
#include "cuda/tiles/fault.cuh"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

#ifndef BEFORE
struct Before {};
#endif

__device__ inline Index position_of(const RopeArguments& a, const Before& before, Index batch,
                                    Index row) {
  const Index place = batch * a.position_strides[0] + row * a.position_strides[1];
#ifdef BEFORE
  return before.at<1>(place).at[0];
#else
  return a.positions[place];
#endif
}

extern "C" __global__ void rope(const __grid_constant__ RopeArguments a,
                                const __grid_constant__ Before before) {
  pdl_launch_then_wait();
  for (Index task = warp_index(); task < a.tasks.count; task += warp_count()) {
    const Index token = divided(a.tasks, task, 2);
    const Index batch = divided(a.tasks, token, 1);
    const Index row = token - batch * a.tasks.sizes[1];
    const int first_head = (task - token * a.tasks.sizes[2]) * rotated_heads;
    const int heads = min(rotated_heads, a.heads - first_head);
    const auto start_in = [&](const Heads& tensor) {
      return static_cast<Element*>(tensor.data) + batch * tensor.batch_stride +
             first_head * tensor.head_stride + row * tensor.row_stride;
    };
    const Element* input = start_in(a.input);
    Element* output = start_in(a.output);
    const Index position = position_of(a, before, batch, row);
    if (position < 0 || position >= a.table_rows) {
      report(a.fault, FaultKind::position, position, a.table_rows);
      continue;
    }
#pragma unroll 1
    for (int pair = lane(); pair < a.pairs; pair += warp_threads) {
      const Number cosine = read(a.cosines, position * a.pairs + pair);
      const Number sine = read(a.sines, position * a.pairs + pair);
      const int first = a.interleaved ? 2 * pair : pair;
      const int second = a.interleaved ? first + 1 : first + a.pairs;
      Number pairs[rotated_heads][2];
#pragma unroll
      for (int head = 0; head < rotated_heads; ++head) {
        const Index start = min(head, heads - 1) * a.input.head_stride;
        pairs[head][0] = read(input, start + first);
        pairs[head][1] = read(input, start + second);
      }
#pragma unroll
      for (int head = 0; head < rotated_heads && head < heads; ++head) {
        const auto [x, y] = pairs[head];
        write(output, head * a.output.head_stride + first, x * cosine - y * sine);
        write(output, head * a.output.head_stride + second, y * cosine + x * sine);
      }
    }
#pragma unroll 1
    for (int column = 2 * a.pairs + lane(); column < a.head_size; column += warp_threads) {
#pragma unroll 1
      for (int head = 0; head < heads; ++head) {
        output[head * a.output.head_stride + column] = input[head * a.input.head_stride + column];
      }
    }
  }
}

}  // namespace tenon::cuda
