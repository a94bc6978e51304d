// GroupedMatMul. With few places to a group, each place streams its own matrix. With more, the
// places are sorted by group, and a tile of them shares each read.

#include "cuda/gemm/grouped_matmul_sums.cuh"
#include "cuda/tiles/fault.cuh"

namespace tenon::cuda {

__device__ bool is_group(const GroupedMatMulArguments& a, Index choice) {
  if (choice < 0 || choice >= a.groups) {
    report(a.fault, FaultKind::index, choice, a.groups);
    return false;
  }
  return true;
}

__device__ const Element* row_at(const GroupedMatMulArguments& a, Index place) {
  return static_cast<const Element*>(a.rows) + place / a.share * a.k_size;
}

__device__ const Element* matrix_of(const GroupedMatMulArguments& a, Index group) {
  return static_cast<const Element*>(a.matrices) + group * a.group_stride;
}

__device__ void finish(const GroupedMatMulArguments& a, Index group, Index place, Index column,
                       Number sum) {
  const Number bias = a.biases == nullptr ? 0 : read(a.biases, group * a.columns + column);
  write(a.output, place * a.columns + column, sum + bias);
}

template <int Width>
__device__ Number dot(const Element* left, const Element* right, Index k_size) {
  Number sum = 0;
#pragma unroll 4
  for (Index k = lane() * Width; k < k_size; k += warp_threads * Width) {
    const Neighbours<Width> x = neighbours_at<Width>(left + k);
    const Neighbours<Width> y = neighbours_at<Width>(right + k);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      sum += x[i] * y[i];
    }
  }
  return warp_sum(sum);
}

/// For transposed matrices: a warp for each element of the output.
extern "C" __global__ void multiply_by_columns(const __grid_constant__ GroupedMatMulArguments a) {
  pdl_wait_then_launch();
  for (Index task = warp_index(); task < a.places * a.columns; task += warp_count()) {
    const Index place = task / a.columns;
    const Index column = task % a.columns;
    const Index group = a.choices[place];
    if (!is_group(a, group)) {
      continue;
    }
    const Element* row = row_at(a, place);
    const Element* line = matrix_of(a, group) + column * a.leading_stride;
    const Number sum =
        a.is_aligned ? dot<widest_load>(row, line, a.k_size) : dot<1>(row, line, a.k_size);
    if (lane() == 0) {
      finish(a, group, place, column, sum);
    }
  }
}

/// A block takes a strip of columns for one place, and its threads share K.
template <int Width>
__device__ void multiply_strips(const GroupedMatMulArguments& a, Number* partial_sums) {
  constexpr int strip = matrix_row_lanes * Width;
  constexpr int sharers = block_threads / matrix_row_lanes;
  const Index strips = (a.columns + strip - 1) / strip;
  for (Index task = blockIdx.x; task < a.places * strips; task += gridDim.x) {
    const Index place = task / strips;
    const Index first_column = task % strips * strip;
    const Index group = a.choices[place];
    if (!is_group(a, group)) {
      continue;
    }
    const Element* row = row_at(a, place);
    const Index column = first_column + threadIdx.x % matrix_row_lanes * Width;
    const Index k_size = column < a.columns ? a.k_size : 0;
    Number sums[Width] = {};
#pragma unroll 8
    for (Index k = threadIdx.x / matrix_row_lanes; k < k_size; k += sharers) {
      const Number factor = widen(row[k]);
      const auto weights =
          neighbours_at<Width>(matrix_of(a, group) + k * a.leading_stride + column);
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        sums[i] += factor * weights[i];
      }
    }
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      partial_sums[threadIdx.x * Width + i] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x < strip && first_column + threadIdx.x < a.columns) {
      Number sum = 0;
      for (int sharer = 0; sharer < sharers; ++sharer) {
        sum += partial_sums[sharer * strip + threadIdx.x];
      }
      finish(a, group, place, first_column + threadIdx.x, sum);
    }
    __syncthreads();
  }
}

extern "C" __global__ void multiply_by_rows(const __grid_constant__ GroupedMatMulArguments a) {
  pdl_wait_then_launch();
  __shared__ Number partial_sums[block_threads * widest_load];
  if (a.is_aligned) {
    multiply_strips<widest_load>(a, partial_sums);
  } else {
    multiply_strips<1>(a, partial_sums);
  }
}

/// How many places chose a group below this one.
__device__ Index places_before(const GroupedMatMulArguments& a, Index group) {
  Index begin = 0;
  for (Index end = a.places; begin < end;) {
    const Index middle = (begin + end) / 2;
    if (a.choices[a.order[middle]] < group) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

/// The list starts with each group's first tile. Then comes an entry for every 64th place of the
/// sorted order: the next tile of that place's group to start there or later, if it is not a first.
__device__ GroupTile tile_at(const GroupedMatMulArguments& a, Index entry) {
  const bool is_first = entry < a.groups;
  const Index mark = (entry - a.groups) * group_tile_size;
  const Index group = is_first ? entry : a.choices[a.order[mark]];
  if (group < 0 || group >= a.groups) {
    return {};
  }
  const Index start = places_before(a, group);
  if (!is_first && mark == start) {
    return {};
  }
  const Index number = is_first ? 0 : (mark - start + group_tile_size - 1) / group_tile_size;
  const Index begin = start + number * group_tile_size;
  return {group, begin, min(begin + group_tile_size, places_before(a, group + 1))};
}

extern "C" __global__ void list_tiles(const __grid_constant__ GroupedMatMulArguments a) {
  pdl_wait_then_launch();
  if (thread_index() == 0) {
    // If any choice is out of range, the first or the last is.
    is_group(a, a.choices[a.order[0]]);
    is_group(a, a.choices[a.order[a.places - 1]]);
  }
  for (Index entry = thread_index(); entry < a.tile_count; entry += thread_count()) {
    a.tiles[entry] = tile_at(a, entry);
  }
}

/// The bits of `widest_load` elements. Taking them apart would wait for their load.
using Piece = uint4;
constexpr int line_pieces = slab_k / widest_load;
/// How many pieces of each slab a thread moves.
constexpr int own_pieces = group_tile_size * line_pieces / group_tile_threads;

/// Only `available` elements are there. The others are zeros.
template <bool IsAligned>
__device__ Piece fetch(const Element* start, Index available) {
  if constexpr (IsAligned) {
    return available > 0 ? *reinterpret_cast<const Piece*>(start) : Piece{};
  } else {
    Element elements[widest_load];
#pragma unroll
    for (int i = 0; i < widest_load; ++i) {
      elements[i] = i < available ? start[i] : Element{};
    }
    Piece piece;
    memcpy(&piece, elements, sizeof piece);
    return piece;
  }
}

/// Where in a slab one of this thread's pieces starts.
struct Spot {
  int line;
  int k;
};

/// For a piece that runs along K.
__device__ Spot spot_along(int number) {
  const int index = number * group_tile_threads + threadIdx.x;
  return {index / line_pieces, index % line_pieces * widest_load};
}

/// For a piece that runs across lines. Two neighbouring lanes read one sector of memory.
__device__ Spot spot_across(int number) {
  const int index = number * group_tile_threads + threadIdx.x;
  return {(index / (2 * slab_k) * 2 + index % 2) * widest_load, index / 2 % slab_k};
}

__device__ void put_along(Slab& slab, Spot spot, const Piece& piece) {
  *reinterpret_cast<Piece*>(&slab.lines[spot.line][spot.k]) = piece;
}

__device__ void put_across(Slab& slab, Spot spot, const Piece& piece) {
  Element elements[widest_load];
  memcpy(elements, &piece, sizeof piece);
#pragma unroll
  for (int i = 0; i < widest_load; ++i) {
    slab.lines[spot.line + i][spot.k] = elements[i];
  }
}

template <bool IsAligned>
__device__ Piece fetch_weights(const GroupedMatMulArguments& a, const Element* matrix,
                               Index first_column, Index first_k, int number) {
  const Spot spot = a.is_transposed ? spot_along(number) : spot_across(number);
  const Index column = first_column + spot.line;
  const Index k = first_k + spot.k;
  const Index line = a.is_transposed ? column : k;
  const Index within = a.is_transposed ? k : column;
  const Index available = (a.is_transposed ? a.k_size : a.columns) - within;
  return fetch<IsAligned>(matrix + line * a.leading_stride + within,
                          column < a.columns && k < a.k_size ? available : 0);
}

/// Each slab is fetched into registers while the one before it is multiplied.
template <bool IsAligned>
__device__ void multiply_tile(const GroupedMatMulArguments& a, const GroupTile& tile,
                              Index first_column, Slab& left, Slab& right) {
  const Element* matrix = matrix_of(a, tile.group);
  const Element* rows[own_pieces];
#pragma unroll
  for (int number = 0; number < own_pieces; ++number) {
    const Spot spot = spot_along(number);
    rows[number] = row_at(a, a.order[min(tile.begin + spot.line, tile.end - 1)]) + spot.k;
  }
  TileSums<uses_tensor_cores> sums;
  for (Index k = 0; k < a.k_size + slab_k; k += slab_k) {
    Piece left_pieces[own_pieces];
    Piece right_pieces[own_pieces];
#pragma unroll
    for (int number = 0; number < own_pieces; ++number) {
      left_pieces[number] = fetch<IsAligned>(rows[number] + k, a.k_size - k - spot_along(number).k);
      right_pieces[number] = fetch_weights<IsAligned>(a, matrix, first_column, k, number);
    }
    if (k > 0) {
      sums.add(left, right);
    }
    __syncthreads();
#pragma unroll
    for (int number = 0; number < own_pieces; ++number) {
      put_along(left, spot_along(number), left_pieces[number]);
      if (a.is_transposed) {
        put_along(right, spot_along(number), right_pieces[number]);
      } else {
        put_across(right, spot_across(number), right_pieces[number]);
      }
    }
    __syncthreads();
  }
  sums.for_each([&](Number sum, int row, int column) {
    if (tile.begin + row < tile.end && first_column + column < a.columns) {
      finish(a, tile.group, a.order[tile.begin + row], first_column + column, sum);
    }
  });
}

extern "C" __global__ __launch_bounds__(group_tile_threads) void multiply_tiles(
    const __grid_constant__ GroupedMatMulArguments a) {
  pdl_wait_then_launch();
  __shared__ Slab left;
  __shared__ Slab right;
  const Index column_tiles = (a.columns + group_tile_size - 1) / group_tile_size;
  for (Index task = blockIdx.x; task < a.tile_count * column_tiles; task += gridDim.x) {
    const GroupTile tile = a.tiles[task % a.tile_count];
    const Index first_column = task / a.tile_count * group_tile_size;
    if (tile.begin >= tile.end) {
      continue;
    }
    if (a.is_aligned) {
      multiply_tile<true>(a, tile, first_column, left, right);
    } else {
      multiply_tile<false>(a, tile, first_column, left, right);
    }
  }
}

}  // namespace tenon::cuda
