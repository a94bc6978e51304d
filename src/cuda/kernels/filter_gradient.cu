// The gradient of filters whose groups are too thin for the tensor cores, and the last step of any
// filters' gradient, which adds up the splits' parts in a fixed order.

#include "filter_taps.cuh"
#include "lanes.cuh"
#include "numbers.cuh"

namespace tenon::cuda {

/// A thread has one tap and one channel of `Count` neighbouring filters, over one split. With more
/// than one, each filter is a group. A part is [taps, channels, filters].
template <int Count>
__device__ __forceinline__ void sum_over_split(const FilterGradientArguments& a) {
  const ProductShape& shape = a.shape;
  const int filters = shape.groups * shape.columns;
  for (Index worker = thread_index(); worker < Index{a.splits} * a.split_workers.value;
       worker += thread_count()) {
    const int split = static_cast<int>(worker) / a.split_workers;
    const int item = static_cast<int>(worker) % a.split_workers * Count;
    const int filter = item % filters;
    const TapFinder tap(shape, item / filters / shape.channels);
    const Element* image = static_cast<const Element*>(a.image) +
                           filter / shape.columns * shape.channels.value +
                           item / filters % shape.channels;
    const Element* gradient = static_cast<const Element*>(a.gradient) + filter;
    const int end = min(shape.rows, (split + 1) * a.split_pixels);
    Lanes<Number, Count> sums{};
#pragma unroll 4
    for (int pixel = split * a.split_pixels; pixel < end; ++pixel) {
      const Index source = tap.under(pixel);
      const auto values = load_optional<Element, Count>(
          source < 0 ? nullptr : image, source * shape.groups * shape.channels.value);
      const auto factors = load_lanes<Count>(gradient + Index{pixel} * filters);
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        sums.at[i] += widen(values.at[i]) * widen(factors.at[i]);
      }
    }
    store_lanes(static_cast<Number*>(a.parts) + worker * Count, sums);
  }
}

extern "C" __global__ void __launch_bounds__(block_threads)
    thin_filter_gradient(const __grid_constant__ FilterGradientArguments a) {
  await_earlier_kernels();
  sum_over_split<1>(a);
}

extern "C" __global__ void __launch_bounds__(block_threads)
    depthwise_filter_gradient(const __grid_constant__ FilterGradientArguments a) {
  await_earlier_kernels();
  sum_over_split<wide_lanes_of<Element>>(a);
}

extern "C" __global__ void __launch_bounds__(block_threads)
    add_filter_parts(const __grid_constant__ AddPartsArguments a) {
  await_earlier_kernels();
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
