// Makes each pixel of an image of bytes whole, aligned vectors. A thread writes one.

#include "cuda/quantized/quantized_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

extern "C" __global__ void pad_channels(const __grid_constant__ PadChannelsArguments a) {
  pdl_wait_then_launch();
  const uint8 zero =
      a.input_zero_point == nullptr ? 0 : *static_cast<const uint8*>(a.input_zero_point);
  const QuantizedAxis& across = a.across;
  for (Index item = thread_index(); item < a.extents.count; item += thread_count()) {
    const Index pixel = divided(a.extents, item, 2);
    const Index line = divided(a.extents, pixel, 1);
    const int first = (item - pixel * a.extents.sizes[2]) * quant_vector_bytes;
    const int corner = (pixel - line * across.output) * across.stride - across.pad;
    const uint8* source =
        static_cast<const uint8*>(a.input) + (line * across.input + corner) * a.channels.value;
    // Each tap skips so much of the line.
    const int gap = (across.dilation - 1) * a.channels.value;
    Lanes<uint8, quant_vector_bytes> vector;
#pragma unroll
    for (int index = 0; index < quant_vector_bytes; ++index) {
      const int tap = (first + index) / a.channels;
      const unsigned x = corner + tap * across.dilation;
      const bool is_inside = tap < across.size.value && x < across.input;
      vector.at[index] = is_inside ? source[first + index + Index{tap} * gap] : zero;
    }
    store_whole(static_cast<uint8*>(a.output) + item * quant_vector_bytes, vector);
  }
}

}  // namespace tenon::cuda
