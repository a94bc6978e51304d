// Flash attention for small heads or short sequences, with mma.sync. All its keys are seen.
//
// A block has 64 queries of one head, 16 for each warp, and walks the keys in chunks through two
// buffers. It does little else, so many blocks fit on a multiprocessor and hide each other's waits.

#include "cuda/attention/online_softmax.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr int padded_head_size = (head_size + 15) / 16 * 16;
constexpr int padded_value_head_size = (value_head_size + 15) / 16 * 16;
constexpr int key_pitch = padded_row_bytes(head_size);
constexpr int value_pitch = padded_row_bytes(value_head_size);
constexpr int stage_bytes = chunk_keys * (key_pitch + value_pitch);

/// What lies past the last row or column becomes zeros.
template <int Columns>
__device__ __forceinline__ void start_loading(unsigned target, const Element* first,
                                              Index row_stride, int rows) {
  constexpr int row_pieces = (Columns + 15) / 16 * 2;
#pragma unroll
  for (int done = 0; done < chunk_keys * row_pieces; done += warp_kernel_threads) {
    const int row = (done + threadIdx.x) / row_pieces;
    const int column = (done + threadIdx.x) % row_pieces * piece_elements;
    cp_async(target + row * padded_row_bytes(Columns) + 2 * column,
             first + row * row_stride + column, row < rows && column < Columns);
  }
}

/// The mask of a chunk, as a thread's scores lie. Its loads are on their way during the matmul.
struct Mask {
  Element at[chunk_keys / 2];

  __device__ __forceinline__ void load(const AttentionArguments& a, const Element* row, int half,
                                       int start) {
#pragma unroll
    for (int i = 0; i < chunk_keys / 4; ++i) {
      const int key = start + first_column() + i / 2 * 8 + i % 2;
      at[i / 2 * 4 + 2 * half + i % 2] = row[min(key, a.keys - 1)];
    }
  }
};

extern "C" __global__ void __launch_bounds__(warp_kernel_threads, 4)
    attend(const __grid_constant__ AttentionArguments a,
           const __grid_constant__ SmallTiling tiling) {
  extern __shared__ __align__(128) unsigned char shared[];
  const int all_heads = static_cast<int>(blockIdx.x) / tiling.query_tiles;
  const int batch = all_heads / tiling.heads;
  const int head = all_heads % tiling.heads;
  const int first_query = static_cast<int>(blockIdx.x) % tiling.query_tiles * small_tile_queries +
                          threadIdx.x / warp_threads * warp_rows;
  const auto query_of = [&](int half) {
    return min(first_query + fragment_row(half), a.queries - 1);
  };
  const auto stage_of = [&](int start) {
    return shared_address(shared) + start / chunk_keys % 2 * stage_bytes;
  };
  const auto start_chunk = [&](int start) {
    start_loading<head_size>(stage_of(start), row_of(a.key, batch, head / tiling.group, start),
                             a.key.row_stride, a.keys - start);
    start_loading<value_head_size>(stage_of(start) + chunk_keys * key_pitch,
                                   row_of(a.value, batch, head / tiling.group, start),
                                   a.value.row_stride, a.keys - start);
  };
  pdl_wait_then_launch();
  start_chunk(0);
  Operand<Element, padded_head_size> queries;
#pragma unroll
  for (int i = 0; i < padded_head_size / 4; ++i) {
    const Element* pair =
        row_of(a.query, batch, head, query_of(i % 2)) + i / 2 * 8 + first_column();
    queries.words[i / 4][i % 4] =
        i / 2 * 8 < head_size ? *reinterpret_cast<const unsigned*>(pair) : 0;
  }

  Sums<padded_value_head_size> sums{};
  RunningSoftmax softmax;
#pragma unroll 1
  for (int start = 0; start < a.keys; start += chunk_keys) {
    Mask mask;
#pragma unroll
    for (int half = 0; has_mask && half < 2; ++half) {
      mask.load(a, row_of(a.mask, batch, head, query_of(half)), half, start);
    }
    cp_async_wait_all();
    __syncthreads();
    if (start + chunk_keys < a.keys) {
      start_chunk(start + chunk_keys);
    }
    if (first_query >= a.queries) {
      continue;
    }
    Sums<chunk_keys> scores{};
    multiply_by_transpose<key_pitch>(scores, queries, stage_of(start));
    scale_and_cap(a, scores);
#pragma unroll
    for (int i = 0; has_mask && i < chunk_keys / 2; ++i) {
      scores.values[i] += widen(mask.at[i]);
    }
    if (start + chunk_keys > a.keys) {
      hide_keys<0, chunk_keys>(scores, 0, start, {0, a.keys}, ~0U);
      hide_keys<0, chunk_keys>(scores, 1, start, {0, a.keys}, ~0U);
    }
    softmax.weigh<false>(a, scores);
    softmax.rescale_sums(sums);
    Operand<Element, chunk_keys> weights;
    narrow(scores, weights);
    multiply<value_pitch>(sums, weights, stage_of(start) + chunk_keys * key_pitch);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = final_factor(a, head, softmax.whole_row(half));
    if (first_query + fragment_row(half) >= a.queries) {
      continue;
    }
    Element* row = row_of(a.output, batch, head, query_of(half)) + first_column();
#pragma unroll
    for (int column = 0; column < value_head_size; column += 8) {
      const float* pair = sums.values + column / 2 + 2 * half;
      *reinterpret_cast<unsigned*>(row + column) =
          factor == 0 ? 0 : pack<Element>(pair[0] * factor, pair[1] * factor);
    }
  }
}

}  // namespace tenon::cuda
