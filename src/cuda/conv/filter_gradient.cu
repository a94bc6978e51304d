// The gradient of filters whose groups are too thin for the tensor cores, and the last step of any
// filters' gradient, which adds up the splits' parts in a fixed order.

#include "cuda/conv/filter_taps.cuh"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// A thread has one element of the filters, over one split. A part is [taps, channels, filters].
extern "C" __global__ void __launch_bounds__(block_threads)
    thin_filter_gradient(const __grid_constant__ FilterGradientArguments a) {
  pdl_wait_then_launch();
  const GemmShape& shape = a.shape;
  const int filters = shape.groups * shape.columns;
  for (Index worker = thread_index(); worker < Index{a.splits} * a.split_workers.value;
       worker += thread_count()) {
    const int split = static_cast<int>(worker) / a.split_workers;
    const int item = static_cast<int>(worker) % a.split_workers;
    const int filter = item % filters;
    const int channel =
        filter / shape.columns * shape.channels.value + item / filters % shape.channels;
    const TapFinder tap(shape, item / filters / shape.channels);
    const int end = min(shape.rows, (split + 1) * a.split_pixels);
    Number sum = 0;
#pragma unroll 4
    for (int pixel = split * a.split_pixels; pixel < end; ++pixel) {
      if (const Index source = tap.under(pixel); source >= 0) {
        sum += read(a.image, source * shape.groups * shape.channels.value + channel) *
               read(a.gradient, Index{pixel} * filters + filter);
      }
    }
    static_cast<Number*>(a.parts)[worker] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(block_threads)
    add_filter_parts(const __grid_constant__ AddPartsArguments a) {
  pdl_wait_then_launch();
  __shared__ Number by_thread[block_threads];
  const int slices = block_threads / a.column_threads;
  const int slice = threadIdx.x / a.column_threads;
  const Index count = a.extents.count;
  for (Index first = Index{blockIdx.x} * a.column_threads; first < count;
       first += Index{gridDim.x} * a.column_threads) {
    const Index position = first + threadIdx.x % a.column_threads;
    Number sum = 0;
#pragma unroll 8
    for (int split = slice; position < count && split < a.splits; split += slices) {
      sum += static_cast<const Number*>(a.parts)[split * count + position];
    }
    __syncthreads();
    by_thread[threadIdx.x] = sum;
    __syncthreads();
    const int last = a.extents.rank - 1;
    if (slice == 0 && position < count &&
        position - divided(a.extents, position, last) * a.extents.sizes[last] < a.length) {
      for (int other = 1; other < slices; ++other) {
        sum += by_thread[other * a.column_threads + threadIdx.x];
      }
      element_at<Element>(a.extents, a.output, position) = convert<Element>(sum);
    }
  }
}

}  // namespace tenon::cuda
