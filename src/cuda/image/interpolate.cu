// Interpolate: a thread has a few elements of the output, a block apart, so that their loads are
// on their way together.

#include "cuda/image/interpolate_parameters.h"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

extern "C" __global__ void interpolate(const __grid_constant__ InterpolateArguments a) {
  pdl_wait_then_launch();
  constexpr int lanes = interpolated_lanes;
  const Index size = a.extents.sizes[1];
  const Index inner = a.extents.sizes[2];
  for (Index first = Index{blockIdx.x} * block_threads * lanes + threadIdx.x;
       first < a.extents.count; first += thread_count() * lanes) {
    Index starts[lanes];
    Index places[lanes];
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      const Index position = min(first + i * block_threads, a.extents.count - 1);
      const Index row = divided(a.extents, position, 2);
      const Index outer = divided(a.extents, row, 1);
      starts[i] = (outer * a.length - row) * inner + position;
      places[i] = row - outer * size;
    }
    Number sums[lanes] = {};
    for (Index tap = 0; tap < a.taps * size; tap += size) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        const Number weight = read(a.weights, tap + places[i]);
        const Number value = read(a.data, starts[i] + a.indices[tap + places[i]] * inner);
        sums[i] += weight == 0 ? 0 : weight * value;
      }
    }
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      if (first + i * block_threads < a.extents.count) {
        write(a.output, first + i * block_threads, sums[i]);
      }
    }
  }
}

}  // namespace tenon::cuda
