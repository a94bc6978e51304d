// Interpolate: a thread for each element of the output.

#include "cuda/image/interpolate_parameters.h"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

extern "C" __global__ void interpolate(const __grid_constant__ InterpolateArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.outer * a.size * a.inner; i += thread_count()) {
    const Index row = i / a.inner;
    const Index outer = row / a.size;
    const Index start = outer * a.length * a.inner + (i - row * a.inner);
    Number sum = 0;
    for (Index tap = row - outer * a.size; tap < a.taps * a.size; tap += a.size) {
      const Number weight = read(a.weights, tap);
      const Number value = read(a.data, start + a.indices[tap] * a.inner);
      sum += weight == 0 ? 0 : weight * value;
    }
    write(a.output, i, sum);
  }
}

}  // namespace tenon::cuda
