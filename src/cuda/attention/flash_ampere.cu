// Flash attention with mma.sync: for decoding and short steps on any GPU from sm_80 on, and for
// prefill on those that lack wgmma.
//
// A tile's rows are some queries of all the heads that share a key head, so each chunk of keys is
// read once for them all. With ROW_WARPS 4, each of a block's four warps has 16 rows. With 1, they
// have the same 16 rows and a quarter of each chunk. Chunks pass through STAGES buffers. When tiles
// are few, several blocks split one tile's keys (split-KV), and the last to finish merges them.
//
// Two more warps help. One prefetches and appends to the KV cache. The other is for a sparse walk
// that is HURRIED: so short that it loads every chunk, while that warp reads the lists.

#include "cuda/attention/online_softmax.cuh"
#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr int stages = STAGES;
constexpr bool is_hurried = HURRIED;
constexpr int key_warps = warp_kernel_threads / warp_threads / ROW_WARPS;
constexpr int tile_rows = ROW_WARPS * warp_rows;
constexpr int warp_keys = chunk_keys / key_warps;
constexpr int padded_head_size = (head_size + 15) / 16 * 16;
constexpr int padded_value_head_size = (value_head_size + 15) / 16 * 16;
constexpr int key_pitch = padded_row_bytes(head_size);
constexpr int value_pitch = padded_row_bytes(value_head_size);
constexpr int stage_bytes = chunk_keys * (key_pitch + value_pitch);
constexpr int partial_pitch = partial_floats(value_head_size);
constexpr int resident_blocks = head_size + value_head_size <= 256 ? 2 : 1;

// Named barriers.
constexpr int compute_barrier = 1;
constexpr int table_barrier = 2;

__device__ inline int block() {
  return blockIdx.x;
}

struct Row {
  int head;
  int query;
  bool exists;
};

__device__ inline Row row_in(const AttentionArguments& a, const Tile& tile, int row) {
  const int query = tile.first_query + row / tile.heads;
  return {tile.first_head + row % tile.heads, query,
          row < tile.heads.value * tile.queries && query < a.queries};
}

/// The last queries have the most keys, so they go first.
__device__ inline Tile tile_at(const WarpTiling& tiling, int index) {
  const int head = index / tiling.query_tiles * tiling.tile_heads.value;
  const int query_tile = tiling.query_tiles.value - 1 - index % tiling.query_tiles;
  return {head / tiling.heads, head % tiling.heads, tiling.tile_heads,
          query_tile * tiling.tile_queries, tiling.tile_queries};
}

__device__ inline Operand<Element, padded_head_size> load_queries(const AttentionArguments& a,
                                                                  int batch, const Row (&rows)[2]) {
  Operand<Element, padded_head_size> queries;
#pragma unroll
  for (int i = 0; i < padded_head_size / 4; ++i) {
    const Row& row = rows[i % 2];
    const Element* pair = row_of(a.query, batch, row.head, row.query) + i / 2 * 8 + first_column();
    const bool is_real = row.exists && i / 2 * 8 < head_size;
    queries.words[i / 4][i % 4] = is_real ? __ldg(reinterpret_cast<const unsigned*>(pair)) : 0;
  }
  return queries;
}

/// One head's keys or values: those before `past` are in the cache, and the rest are new. A thread
/// copies one piece of every few rows.
template <int Columns>
class Source {
 public:
  __device__ Source(const Heads& cache, const Heads& news, int batch, int head, int past)
      : cached_(row_of(cache, batch, head, 0) + column()),
        fresh_(row_of(news, batch, head, -past) + column()),
        cached_stride_(cache.row_stride),
        fresh_stride_(news.row_stride) {}

  /// Rows from `end` on become zeros, since whatever lies there may be NaN.
  __device__ __forceinline__ void start_loading(unsigned stage, int start, int past,
                                                int end) const {
    if (column() >= (Columns + 15) / 16 * 16) {
      return;
    }
    const int first_key = start + threadIdx.x / row_threads;
    const unsigned target = stage + threadIdx.x / row_threads * pitch + 2 * column();
    const bool is_inside = column() < Columns;
    if (start + chunk_keys <= past) {
      const Element* source = cached_ + first_key * cached_stride_;
#pragma unroll
      for (int row = 0; row < chunk_keys; row += rows_at_once) {
        cp_async_stream<ROW_WARPS == 1>(target + row * pitch, source, is_inside);
        source += rows_at_once * cached_stride_;
      }
      return;
    }
    const Element* cached = cached_ + first_key * cached_stride_;
    const Element* fresh = fresh_ + first_key * fresh_stride_;
#pragma unroll
    for (int row = 0; row < chunk_keys; row += rows_at_once) {
      cp_async_stream<ROW_WARPS == 1>(target + row * pitch, first_key + row < past ? cached : fresh,
                                      is_inside && first_key + row < end);
      cached += rows_at_once * cached_stride_;
      fresh += rows_at_once * fresh_stride_;
    }
  }

 private:
  static constexpr int row_threads = Columns <= 32    ? 4
                                     : Columns <= 64  ? 8
                                     : Columns <= 128 ? 16
                                                      : 32;
  static constexpr int rows_at_once = warp_kernel_threads / row_threads;
  static constexpr int pitch = padded_row_bytes(Columns);

  __device__ static int column() { return threadIdx.x % row_threads * piece_elements; }

  const Element* cached_;
  const Element* fresh_;
  Index cached_stride_;
  Index fresh_stride_;
};

template <int Columns>
__device__ void prefetch_rows(const Heads& cache, int batch, int head, int start, int end) {
  constexpr int line_elements = 64;
  for (int key = start + lane(); key < min(start + chunk_keys, end); key += warp_threads) {
#pragma unroll
    for (int column = 0; column < Columns; column += line_elements) {
      prefetch_to_l2(row_of(cache, batch, head, key) + column);
    }
  }
}

/// Sets memory to work while the row's length is still on its way, on the guess that it is the most
/// that it can be.
__device__ inline void prefetch_first_chunks(const AttentionArguments& a, const WarpTiling& tiling,
                                             const Tile& tile) {
  const Sequence guess = {a.keys, a.queries, a.keys - a.queries};
  Walk walk(a, guess, tile, nullptr);
  walk.share(block() % tiling.splits, tiling.splits.value);
  for (int stage = 0; stage < stages; ++stage) {
    const int start = walk.next<false>().start;
    if (start >= 0) {
      prefetch_rows<head_size>(a.key, tile.batch, tile.first_head / tiling.group, start,
                               guess.first_position);
      prefetch_rows<value_head_size>(a.value, tile.batch, tile.first_head / tiling.group, start,
                                     guess.first_position);
    }
  }
}

/// Four columns of a row's result, summed over some of its keys.
struct Partial {
  float4 sums{};
  RowWeight weight;

  __device__ void add(float4 more, float2 more_weight) {
    const float level = fmaxf(weight.level, more_weight.x);
    const float own = shrinkage(weight.level, level);
    const float other = shrinkage(more_weight.x, level);
    sums = {sums.x * own + more.x * other, sums.y * own + more.y * other,
            sums.z * own + more.z * other, sums.w * own + more.w * other};
    weight = {level, weight.total * own + more_weight.y * other};
  }
};

/// Calls visit(row number, row, column) for this thread's share of the tile, four columns at a
/// time.
template <typename Visitor>
__device__ void for_own_columns(const AttentionArguments& a, const Tile& tile, Visitor visit) {
  const int rows = tile.heads.value * min(tile.queries, a.queries - tile.first_query);
#pragma unroll 1
  for (int item = threadIdx.x; item < rows * (value_head_size / 4); item += warp_kernel_threads) {
    const int number = item / (value_head_size / 4);
    visit(number, row_in(a, tile, number), item % (value_head_size / 4) * 4);
  }
}

/// Returns whether the row may be spoiled.
__device__ inline bool write_result(const AttentionArguments& a, const Sequence& sequence,
                                    int batch, const Row& row, int column, const Partial& whole) {
  const float factor = row.query < sequence.queries ? final_factor(a, row.head, whole.weight) : 0;
  const uint2 words = {pack<Element>(whole.sums.x * factor, whole.sums.y * factor),
                       pack<Element>(whole.sums.z * factor, whole.sums.w * factor)};
  *reinterpret_cast<uint2*>(row_of(a.output, batch, row.head, row.query) + column) =
      factor == 0 ? uint2{} : words;
  return may_be_spoiled(a, whole.weight.total,
                        whole.sums.x + whole.sums.y + whole.sums.z + whole.sums.w);
}

/// The whole block calls it, once the tile's results are written.
__device__ inline void repeat_if_spoiled(const AttentionArguments& a, const Tile& tile,
                                         bool is_spoiled) {
  if (!may_repeat_rows || !barrier_any(compute_barrier, warp_kernel_threads, is_spoiled)) {
    return;
  }
#pragma unroll 1
  for (int number = threadIdx.x / warp_threads; number < tile_rows;
       number += warp_kernel_threads / warp_threads) {
    if (const Row row = row_in(a, tile, number); row.exists) {
      repeat_row(a, tile.batch, row.head, row.query);
    }
  }
}

/// Merges the warps' results, which are in shared memory, and then the blocks'. The order is fixed,
/// so the sums do not depend on which block finishes last. Returns whether this thread wrote a
/// result that may be spoiled.
__device__ inline bool merge_results(const AttentionArguments& a, const WarpTiling& tiling,
                                     const Sequence& sequence, const Tile& tile, int splits,
                                     const float* from_warps) {
  const int tile_index = block() / tiling.splits;
  bool is_spoiled = false;
  float* from_blocks =
      tiling.partials + Index{tile_index} * tiling.splits.value * tile_rows * partial_pitch;
  for_own_columns(a, tile, [&](int number, const Row& row, int column) {
    Partial partial;
#pragma unroll
    for (int warp = 0; warp < key_warps; ++warp) {
      const float* part = from_warps + (warp * tile_rows + number) * partial_pitch;
      partial.add(*reinterpret_cast<const float4*>(part + column),
                  *reinterpret_cast<const float2*>(part + padded_value_head_size));
    }
    if (splits == 1) {
      is_spoiled |= write_result(a, sequence, tile.batch, row, column, partial);
      return;
    }
    float* own = from_blocks + (block() % tiling.splits * tile_rows + number) * partial_pitch;
    *reinterpret_cast<float4*>(own + column) = partial.sums;
    if (column == 0) {
      *reinterpret_cast<float2*>(own + padded_value_head_size) = {partial.weight.level,
                                                                  partial.weight.total};
    }
  });
  if (splits == 1) {
    return is_spoiled;
  }

  barrier_sync(compute_barrier, warp_kernel_threads);
  const bool is_last = threadIdx.x == 0 && count_arrival(tiling.counters + tile_index, splits);
  if (!barrier_any(compute_barrier, warp_kernel_threads, is_last)) {
    return false;
  }
  for_own_columns(a, tile, [&](int number, const Row& row, int column) {
    constexpr int in_flight = 8;
    Partial whole;
    for (int first = 0; first < splits; first += in_flight) {
      float4 sums[in_flight];
      float2 weights[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const float* part =
            from_blocks + (min(first + i, splits - 1) * tile_rows + number) * partial_pitch;
        sums[i] = __ldcg(reinterpret_cast<const float4*>(part + column));
        weights[i] = __ldcg(reinterpret_cast<const float2*>(part + padded_value_head_size));
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (first + i < splits) {
          whole.add(sums[i], weights[i]);
        }
      }
    }
    is_spoiled |= write_result(a, sequence, tile.batch, row, column, whole);
  });
  return is_spoiled;
}

extern "C" __global__ void __launch_bounds__(warp_kernel_threads + helper_threads, resident_blocks)
    attend(const __grid_constant__ AttentionArguments a,
           const __grid_constant__ WarpTiling tiling) {
  pdl_wait_then_launch();
  extern __shared__ __align__(128) unsigned char shared[];
  const int warp = threadIdx.x / warp_threads;
  const int first_row = warp / key_warps * warp_rows;
  const int first_key = warp % key_warps * warp_keys;
  const Tile tile = tile_at(tiling, block() / tiling.splits);
  if (threadIdx.x >= warp_kernel_threads + warp_threads) {
    if (ROW_WARPS == 1 && (!is_sparse || is_hurried)) {
      prefetch_first_chunks(a, tiling, tile);
    }
    append_to_cache(a, blockIdx.x, gridDim.x);
    return;
  }
  const bool reads_lists = threadIdx.x >= warp_kernel_threads;
  const Row rows[2] = {row_in(a, tile, first_row + fragment_row(0)),
                       row_in(a, tile, first_row + fragment_row(1))};
  Operand<Element, padded_head_size> queries;
  if (reads_lists) {
    prefetch_lists(a, tile);
  } else {
    queries = load_queries(a, tile.batch, rows);
  }
  const Sequence sequence = sequence_of(a, tile.batch);
  Sightings* tables = reinterpret_cast<Sightings*>(shared + stages * stage_bytes);
  Walk walk(a, sequence, tile, tables + (reads_lists ? 0 : warp) * page_chunks);
  const int split = block() % tiling.splits;
  // A split must repay the merge.
  const int splits = walk.span() < stages ? 1 : min(walk.span() / 2, tiling.splits.value);
  walk.share(split, splits);
  if (reads_lists) {
    if (is_hurried && split < splits) {
      walk.read_page(0);
      barrier_arrive(table_barrier, warp_kernel_threads + warp_threads);
    }
    return;
  }
  if (split >= splits) {
    return;
  }

  const int key_head = tile.first_head / tiling.group;
  const int past = a.new_key.data == nullptr ? sequence.keys : sequence.first_position;
  const Source<head_size> keys(a.key, a.new_key, tile.batch, key_head, past);
  const Source<value_head_size> values(a.value, a.new_value, tile.batch, key_head, past);
  const auto stage_address = [&](int stage) {
    return shared_address(shared) + stage * stage_bytes;
  };
  const auto fetch_next = [&](int stage) {
    const Chunk chunk = walk.next<is_sparse && !is_hurried>();
    if (chunk.start >= 0) {
      keys.start_loading(stage_address(stage), chunk.start, past, sequence.keys);
      values.start_loading(stage_address(stage) + chunk_keys * key_pitch, chunk.start, past,
                           sequence.keys);
    }
    cp_async_commit();
    return chunk;
  };
  Chunk coming[stages - 1];
#pragma unroll
  for (int stage = 0; stage < stages - 1; ++stage) {
    coming[stage] = fetch_next(stage);
  }

  Sums<padded_value_head_size> sums{};
  RunningSoftmax softmax;
  bool awaits_table = is_hurried;
  for (int stage = 0; coming[0].start >= 0; stage = (stage + 1) % stages) {
    cp_async_wait<stages - 2>();
    barrier_sync(compute_barrier, warp_kernel_threads);
    const int start = coming[0].start + first_key;
    Sightings sightings = coming[0].sightings;
#pragma unroll
    for (int i = 0; i < stages - 2; ++i) {
      coming[i] = coming[i + 1];
    }
    coming[stages - 2] = fetch_next((stage + stages - 1) % stages);

    Sums<warp_keys> scores{};
    multiply_by_transpose<key_pitch>(scores, queries, stage_address(stage) + first_key * key_pitch);
    scale_and_cap(a, scores);
    if (awaits_table) {
      barrier_sync(table_barrier, warp_kernel_threads + warp_threads);
      awaits_table = false;
    }
    if (is_hurried) {
      sightings = tables[start / chunk_keys];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row& row = rows[half];
      if (has_mask && row.exists) {
        add_mask<0, warp_keys>(a, scores, half, row_of(a.mask, tile.batch, row.head, row.query),
                               start);
      }
      const int kind = kind_of_row(a, sequence, tile, row.head, row.query) % 16;
      const unsigned parts = is_sparse ? sightings >> (4 * kind + first_key / 16) : ~0U;
      hide_keys<0, warp_keys>(scores, half, start, visible_keys(a, sequence, row.query), parts);
    }
    softmax.weigh<false>(a, scores);
    softmax.rescale_sums(sums);
    Operand<Element, warp_keys> weights;
    narrow(scores, weights);
    multiply<value_pitch>(sums, weights,
                          stage_address(stage) + chunk_keys * key_pitch + first_key * value_pitch);
  }

  // The stages are free now, and take each warp's result.
  barrier_sync(compute_barrier, warp_kernel_threads);
  float* results = reinterpret_cast<float*>(shared);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* result =
        results + (warp % key_warps * tile_rows + first_row + fragment_row(half)) * partial_pitch;
#pragma unroll
    for (int i = 0; i < padded_value_head_size / 8; ++i) {
      *reinterpret_cast<float2*>(result + 8 * i + first_column()) = {
          sums.values[4 * i + 2 * half], sums.values[4 * i + 2 * half + 1]};
    }
    const RowWeight weight = softmax.whole_row(half);
    if (first_column() == 0) {
      *reinterpret_cast<float2*>(result + padded_value_head_size) = {weight.level, weight.total};
    }
  }
  barrier_sync(compute_barrier, warp_kernel_threads);
  repeat_if_spoiled(a, tile, merge_results(a, tiling, sequence, tile, splits, results));
}

}  // namespace tenon::cuda
