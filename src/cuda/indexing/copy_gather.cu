// Copy and Gather. They only move bits, so the host compiles them for one type of each width.

#include "cuda/tiles/fault.cuh"
#include "cuda/tiles/lanes.cuh"

namespace tenon::cuda {

using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
struct complex128 {
  uint64 words[2];
};
using Element = ELEMENT;

constexpr int wide_lanes = 16 / sizeof(Element);

extern "C" __global__ void copy(const __grid_constant__ CopyArguments a) {
  pdl_wait_then_launch();
  for_own_lanes<wide_lanes>(a.extents, [&](Index i, auto count) {
    store_lanes(&element_at<Element>(a.extents, a.output, i),
                lanes_at<Element, count.value>(a.extents, a.input, i),
                a.output.strides[a.extents.rank - 1]);
  });
}

/// For long rows that are no multiple of the lanes, and an output without gaps. Its stores are
/// whole and aligned, wherever the rows begin.
extern "C" __global__ void close_gaps(const __grid_constant__ CopyArguments a) {
  pdl_wait_then_launch();
  const Index length = a.extents.sizes[1];
  for (Index i = thread_index() * wide_lanes; i < a.extents.count;
       i += thread_count() * wide_lanes) {
    const Index row = divided(a.extents, i, 1);
    const Index left = (row + 1) * length - i;
    const Element* input =
        static_cast<const Element*>(a.input.data) + row * (a.input.strides[0] - length) + i;
    Element* output = static_cast<Element*>(a.output.data) + i;
    if (left >= wide_lanes) {
      store_lanes(output, load_lanes<wide_lanes>(input));
      continue;
    }
    for (int lane = 0; lane < wide_lanes && i + lane < a.extents.count; ++lane) {
      output[lane] = input[lane < left ? lane : lane + a.input.strides[0] - length];
    }
  }
}

/// A tile turns in shared memory, so that both sides are contiguous.
extern "C" __global__ void transpose(const __grid_constant__ TransposeArguments a) {
  pdl_wait_then_launch();
  constexpr int side = transposed_tile;
  __shared__ Element tile[side][side + 1];
  const Index row_tiles = (a.rows + side - 1) / side;
  const Index column_tiles = (a.columns + side - 1) / side;
  const Extents& batch = a.batch.extents;
  for (Index task = blockIdx.x; task < batch.count * row_tiles * column_tiles; task += gridDim.x) {
    const Index matrix = task / (row_tiles * column_tiles);
    const Index first_row = task / column_tiles % row_tiles * side;
    const Index first_column = task % column_tiles * side;
    const Element* input = &element_at<Element>(batch, a.batch.input, matrix) + first_row;
    Element* output = &element_at<Element>(batch, a.batch.output, matrix) + first_column;
#pragma unroll
    for (int pass = 0; pass < side; pass += block_threads / side) {
      const int column = pass + threadIdx.x / side;
      if (first_row + lane() < a.rows && first_column + column < a.columns) {
        tile[column][lane()] = input[(first_column + column) * a.input_column_stride + lane()];
      }
    }
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < side; pass += block_threads / side) {
      const int row = pass + threadIdx.x / side;
      if (first_row + row < a.rows && first_column + lane() < a.columns) {
        output[(first_row + row) * a.output_row_stride + lane()] = tile[lane()][row];
      }
    }
    __syncthreads();
  }
}

extern "C" __global__ void pad(const __grid_constant__ PadArguments a) {
  pdl_wait_then_launch();
  constexpr int count = (padded_piece_bytes + sizeof(Element) - 1) / sizeof(Element);
  const int last = a.extents.rank - 1;
  for (Index i = thread_index() * count; i < a.extents.count; i += thread_count() * count) {
    const Index column = i - divided(a.extents, i, last) * a.extents.sizes[last];
    const Element* first = &element_at<Element>(a.extents, a.input, i);
    Lanes<Element, count> lanes;
#pragma unroll
    for (int j = 0; j < count; ++j) {
      lanes.at[j] = column + j < a.length ? first[j * a.input.strides[last]] : Element();
    }
    store_lanes(static_cast<Element*>(a.output) + i, lanes);
  }
}

/// `Count` elements that share their indices.
template <int Count>
__device__ void gather_lanes(const GatherArguments& a, Index position) {
  Index offset = offset_at(a.extents, a.data, position);
  Index place = offset_at(a.extents, a.indices, position);
  bool inside = true;
  for (int axis = 0; inside && axis < a.indexed.rank; ++axis) {
    const Index size = a.indexed.sizes[axis];
    const Index index = a.wide_indices ? static_cast<const long long*>(a.indices.data)[place]
                                       : static_cast<const int*>(a.indices.data)[place];
    inside = index >= -size && index < size;
    if (inside) {
      offset += (index < 0 ? index + size : index) * a.indexed_strides[axis];
    } else {
      report(a.fault, FaultKind::index, index, size);
    }
    place += a.index_stride;
  }
  Lanes<Element, Count> lanes{};
  if (inside) {
    lanes = load_lanes<Count>(static_cast<const Element*>(a.data.data) + offset,
                              Count == 1 ? 0 : a.data.strides[a.extents.rank - 1]);
  }
  store_lanes(static_cast<Element*>(a.output) + position, lanes);
}

extern "C" __global__ void gather(const __grid_constant__ GatherArguments a) {
  pdl_wait_then_launch();
  const auto visit = [&](Index i, auto count) { gather_lanes<count.value>(a, i); };
  if (a.extents.rank > 0 && a.indices.strides[a.extents.rank - 1] == 0) {
    for_own_lanes<wide_lanes>(a.extents, visit);
    return;
  }
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    visit(i, LaneCount<1>());
  }
}

}  // namespace tenon::cuda
