// Interpolate. The module's element is the weights', and it defines the types INPUT and OUTPUT.

#include "cuda/image/interpolate_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

#ifndef INPUT
#define INPUT float16
#define OUTPUT ELEMENT
#endif

namespace tenon::cuda {

/// A thread has `Items` runs of `Count` along the inner axis. They lie a block apart, so that their
/// loads are on their way together.
template <int Items, int Count>
__device__ __forceinline__ void interpolate_runs(const InterpolateArguments& a) {
  const Index size = a.extents.sizes[1];
  const Index inner = a.extents.sizes[2];
  for (Index first = (Index{blockIdx.x} * block_threads * Items + threadIdx.x) * Count;
       first < a.extents.count; first += thread_count() * Items * Count) {
    const INPUT* starts[Items];
    Index places[Items];
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      const Index position = min(first + i * block_threads * Count, a.extents.count - Count);
      const Index row = divided(a.extents, position, 2);
      const Index outer = divided(a.extents, row, 1);
      starts[i] = static_cast<const INPUT*>(a.data) + (outer * a.length - row) * inner + position;
      places[i] = row - outer * size;
    }
    Number sums[Items][Count] = {};
#pragma unroll 2
    for (Index tap = 0; tap < a.taps * size; tap += size) {
#pragma unroll
      for (int i = 0; i < Items; ++i) {
        const Number weight = read(a.weights, tap + places[i]);
        const auto values = load_lanes<Count>(starts[i] + a.indices[tap + places[i]] * inner);
#pragma unroll
        for (int j = 0; j < Count; ++j) {
          sums[i][j] += weight == 0 ? 0 : weight * widen(values.at[j]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      Lanes<OUTPUT, Count> results;
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        results.at[j] = convert<OUTPUT>(sums[i][j]);
      }
      if (const Index position = first + i * block_threads * Count; position < a.extents.count) {
        store_lanes(static_cast<OUTPUT*>(a.output) + position, results);
      }
    }
  }
}

extern "C" __global__ void interpolate(const __grid_constant__ InterpolateArguments a) {
  pdl_wait_then_launch();
  if (a.extents.sizes[2] % interpolated_lanes == 0) {
    interpolate_runs<1, interpolated_lanes>(a);
  } else {
    interpolate_runs<interpolated_lanes / 2, 1>(a);
  }
}

}  // namespace tenon::cuda
