// Gather, and the copies that maps.cuh leaves. They only move bits, so the host compiles them for
// one type of each width.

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

/// `Items` runs that lie a block apart, of `Count` elements that share their indices. All the
/// indices are loaded before any is needed, and then all the data.
template <int Items, int Count, typename Offset>
__device__ __forceinline__ void gather_runs(const GatherArguments& a, Index first) {
  Offset positions[Items];
  Offset offsets[Items] = {};
  Offset places[Items] = {};
  bool is_inside[Items];
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    positions[i] = min(first + i * block_threads * Count, a.extents.count - Count);
    is_inside[i] = true;
  }
#pragma unroll 1
  for (int axis = a.extents.rank - 1; axis >= 0; --axis) {
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      const Offset outer = sizeof(Offset) == 4
                               ? static_cast<int>(positions[i]) / a.extents.divisors[axis]
                               : divided(a.extents, positions[i], axis);
      const Offset within = positions[i] - outer * static_cast<Offset>(a.extents.sizes[axis]);
      positions[i] = outer;
      offsets[i] += within * static_cast<Offset>(a.data.strides[axis]);
      places[i] += within * static_cast<Offset>(a.indices.strides[axis]);
    }
  }
#pragma unroll 1
  for (int axis = 0; axis < a.indexed.rank; ++axis) {
    const Index size = a.indexed.sizes[axis];
    Index indices[Items];
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      const Offset place = places[i] + axis * a.index_stride;
      indices[i] = a.wide_indices ? static_cast<const long long*>(a.indices.data)[place]
                                  : static_cast<const int*>(a.indices.data)[place];
    }
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      if (static_cast<uint64>(indices[i]) + size >= 2 * size) {
        report(a.fault, FaultKind::index, indices[i], size);
        is_inside[i] = false;
      }
      const Offset index = indices[i] + (indices[i] < 0 ? size : 0);
      offsets[i] += is_inside[i] ? index * static_cast<Offset>(a.indexed_strides[axis]) : 0;
    }
  }
  Lanes<Element, Count> runs[Items] = {};
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    if (is_inside[i]) {
      runs[i] = load_lanes<Count>(static_cast<const Element*>(a.data.data) + offsets[i],
                                  a.data.strides[a.extents.rank - 1]);
    }
  }
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    if (const Index position = first + i * block_threads * Count; position < a.extents.count) {
      store_lanes(static_cast<Element*>(a.output) + position, runs[i]);
    }
  }
}

template <int Items, int Count, typename Offset>
__device__ __forceinline__ void gather_all(const GatherArguments& a) {
  for (Index first = (Index{blockIdx.x} * block_threads * Items + threadIdx.x) * Count;
       first < a.extents.count; first += thread_count() * Items * Count) {
    gather_runs<Items, Count, Offset>(a, first);
  }
}

extern "C" __global__ void __launch_bounds__(block_threads)
    gather(const __grid_constant__ GatherArguments a) {
  pdl_wait_then_launch();
  if (a.is_wide) {
    gather_all<1, wide_lanes, Index>(a);
  } else if (a.has_small_offsets) {
    gather_all<gathered_items, 1, int>(a);
  } else {
    gather_all<1, 1, Index>(a);
  }
}

}  // namespace tenon::cuda
