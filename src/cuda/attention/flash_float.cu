// Flash attention in float32, dense or windowed. A block keeps 64 rows of queries in shared memory,
// and walks their keys 32 at a time with an online softmax. A chunk's values arrive while its keys
// are scored, and the next keys while its values are summed.
//
// Where tiles are too few to fill the GPU, blocks split the keys, and `merge` joins their results.

#include "cuda/attention/flash_float_matmuls.cuh"
#include "cuda/attention/one_query.cuh"

namespace tenon::cuda {

/// Starts copying `Count` floats to shared memory, or writes zeros and reads nothing.
template <int Count>
__device__ void start_copy(float* target, const float* source, bool is_real) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Count == 4) {
    cp_async(shared_address(target), source, is_real);
  } else {
    cp_async_cached<4>(shared_address(target), source, is_real);
  }
#else
  if constexpr (Count == 4) {
    *reinterpret_cast<float4*>(target) =
        is_real ? *reinterpret_cast<const float4*>(source) : float4{};
  } else {
    *target = is_real ? *source : 0;
  }
#endif
}

/// Waits for the whole block's copies.
__device__ void await_tiles() {
#if __CUDA_ARCH__ >= 800
  cp_async_wait_all();
#endif
  __syncthreads();
}

/// Starts filling a tile with the first `width` numbers of `rows` rows, and zeros around them.
template <int Rows, int Columns, int Pitch, typename RowAt>
__device__ void start_tile(float* tile, RowAt row_at, int rows, int width, bool is_aligned) {
  if (is_aligned) {
    constexpr int row_pieces = Columns / 4;
    const int column = threadIdx.x % row_pieces * 4;
#pragma unroll 4
    for (int pass = 0; pass < Rows; pass += float_tile_threads / row_pieces) {
      const int row = pass + threadIdx.x / row_pieces;
      start_copy<4>(tile + row * Pitch + column, row_at(row) + column,
                    row < rows && column < width);
    }
    return;
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < Rows * Columns; i += float_tile_threads) {
    const int row = i / Columns;
    const int column = i % Columns;
    start_copy<1>(tile + row * Pitch + column, row_at(row) + column, row < rows && column < width);
  }
}

/// A block's share of the work.
struct Task {
  int batch;
  int key_head;
  /// Counted over the queries, and within each over the heads of the group.
  int first_row;
  int first_column;
  int split;
};

__device__ Task task_of(const AttentionArguments& a, const FloatTiling& tiling) {
  unsigned rest = blockIdx.x;
  const auto take = [&](unsigned count) {
    const int taken = rest % count;
    rest /= count;
    return taken;
  };
  Task task;
  task.split = take(tiling.splits);
  task.first_column = take(tiling.parts) * float_most_columns;
  // In causal attention the last rows have the most work, so they start first.
  task.first_row = (tiling.row_tiles - 1 - take(tiling.row_tiles)) * float_tile_rows;
  task.key_head = take(a.heads / tiling.group);
  task.batch = rest;
  return task;
}

/// This block's share of the keys that any of the tile's rows sees.
__device__ Range keys_of(const AttentionArguments& a, const FloatTiling& tiling, const Task& task,
                         const Sequence& sequence) {
  const int first = task.first_row / tiling.group;
  const int last = min((task.first_row + float_tile_rows - 1) / tiling.group, sequence.queries - 1);
  const int begin = visible_keys(a, sequence, first).begin;
  const int end = visible_keys(a, sequence, last).end;
  if (last < first || end <= begin) {
    return {};
  }
  const int share = ((end - begin - 1) / (float_chunk_keys * tiling.splits) + 1) * float_chunk_keys;
  return {begin + task.split * share, min(begin + (task.split + 1) * share, end)};
}

/// While every key so far is masked, subtracting -infinity would give NaN.
__device__ float base_of(float largest) {
  return largest == -infinity() ? 0 : largest;
}

/// One of a thread's two rows, with its online softmax.
struct Row {
  int head;
  int query;
  Range keys;
  const float* mask;
  float largest;
  /// Of this lane's keys alone.
  float total;

  __device__ bool sees(int key) const { return key >= keys.begin && key < keys.end; }
  __device__ bool sees_chunk(int first_key) const {
    return max(keys.begin, first_key) < min(keys.end, first_key + float_chunk_keys);
  }
};

__device__ Row start_row(const AttentionArguments& a, const FloatTiling& tiling, const Task& task,
                         const Sequence& sequence, int number) {
  Row row;
  row.head = task.key_head * a.group + number % tiling.group;
  row.query = number / tiling.group;
  row.keys = row.query < sequence.queries ? visible_keys(a, sequence, row.query) : Range{};
  row.mask = row_of(a.mask, task.batch, row.head, row.query);
  row.largest = a.sinks == nullptr || task.split > 0 ? -infinity() : read(a.sinks, row.head);
  row.total = row.largest == -infinity() || key_lane() > 0 ? 0 : 1;
  return row;
}

/// What is added to a row's scores.
__device__ __forceinline__ void read_mask(const AttentionArguments& a, const Row& row,
                                          int first_key, float (&biases)[lane_keys]) {
#pragma unroll
  for (int i = 0; i < lane_keys; ++i) {
    const int key = first_key + key_of(i, key_lane());
    biases[i] = a.mask.data != nullptr && row.sees(key) ? row.mask[key] : 0;
  }
}

__device__ __noinline__ float capped(float score, float cap) {
  return cap * tanh(score / cap);
}

/// Turns a row's products into weights, and rescales its sums if the largest score grows.
template <int LaneColumns>
__device__ __forceinline__ void weigh(const AttentionArguments& a, Row& row, int first_key,
                                      const float (&biases)[lane_keys], float (&scores)[lane_keys],
                                      float (&sums)[LaneColumns]) {
#pragma unroll
  for (float& score : scores) {
    score *= a.scale;
  }
  if (a.softcap != 0) {
#pragma unroll
    for (float& score : scores) {
      score = capped(score, a.softcap);
    }
  }
  const float previous = row.largest;
#pragma unroll
  for (int i = 0; i < lane_keys; ++i) {
    scores[i] = row.sees(first_key + key_of(i, key_lane())) ? scores[i] + biases[i] : -infinity();
    row.largest = fmax(row.largest, scores[i]);
  }
  row.largest = across_row<key_lane_step>(row.largest, [](float x, float y) { return fmax(x, y); });
  const float base = base_of(row.largest);
  const float rescale = __expf(previous - base);
  row.total *= rescale;
#pragma unroll
  for (float& score : scores) {
    score = __expf(score - base);
    row.total += score;
  }
#pragma unroll
  for (float& sum : sums) {
    sum *= rescale;
  }
}

__device__ float* partial_of(const AttentionArguments& a, const FloatTiling& tiling, Index row,
                             int split) {
  return tiling.partials + (row * tiling.splits + split) * (a.value_head_size + partial_extras);
}

/// Writes the output, or with splits this block's share of it.
template <int LaneColumns>
__device__ __forceinline__ void finish_row(const AttentionArguments& a, const FloatTiling& tiling,
                                           const Task& task, const Row& row, bool is_padding,
                                           const float (&sums)[LaneColumns]) {
  const float total = across_row<key_lane_step>(row.total, [](float x, float y) { return x + y; });
  if (row.query >= a.queries) {
    return;
  }
  const bool is_whole = tiling.splits == 1;
  const Index number = (Index{task.batch} * a.heads + row.head) * a.queries + row.query;
  float* target = is_whole ? row_of(a.output, task.batch, row.head, row.query)
                           : partial_of(a, tiling, number, task.split);
  const bool is_zero = is_whole && (is_padding || gives_zeros(a, total));
  const float factor = is_whole ? 1 / total : 1;
#pragma unroll
  for (int first = 0; first < LaneColumns; first += 4) {
    const int column = task.first_column + first / 8 * 32 + 8 * key_lane() + first % 8;
    const auto result = [&](int i) { return is_zero ? 0 : sums[first + i] * factor; };
    if (tiling.is_aligned && column < a.value_head_size) {
      *reinterpret_cast<float4*>(target + column) = {result(0), result(1), result(2), result(3)};
      continue;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < a.value_head_size) {
        target[column + i] = result(i);
      }
    }
  }
  if (!is_whole && task.first_column == 0 && key_lane() == 0) {
    target[a.value_head_size] = row.largest;
    target[a.value_head_size + 1] = total;
  }
}

template <int LaneColumns>
__device__ __forceinline__ bool may_be_spoiled(const AttentionArguments& a, const Row& row,
                                               const float (&sums)[LaneColumns]) {
  float all = 0;
#pragma unroll
  for (const float sum : sums) {
    all += sum;
  }
  return may_be_spoiled(
      a, across_row<key_lane_step>(row.total, [](float x, float y) { return x + y; }), all);
}

/// This block's columns of a warp's rows. It finds them anew, so that no register is kept for it.
__device__ __noinline__ void repeat_rows(const AttentionArguments& a, const FloatTiling& tiling) {
  const Task task = task_of(a, tiling);
  const int first = task.first_row + threadIdx.x / warp_threads * warp_rows;
  static_assert(float_most_columns <= attention_columns);
  __syncwarp();
#pragma unroll 1
  for (int number = first; number < min(first + warp_rows, a.queries * a.group); ++number) {
    attend_row(a, task.batch, task.key_head * a.group + number % tiling.group,
               number / tiling.group, task.first_column,
               min(task.first_column + float_most_columns, a.value_head_size));
  }
}

template <int Capacity>
__device__ __forceinline__ void attend(const AttentionArguments& a, const FloatTiling& tiling) {
  constexpr int columns = float_columns(Capacity);
  constexpr int key_pitch = float_key_pitch(Capacity, uses_tf32);
  constexpr int value_pitch = float_value_pitch(Capacity);
  extern __shared__ float4 shared_memory[];
  float* queries = reinterpret_cast<float*>(shared_memory);
  float* keys = queries + float_tile_rows * key_pitch;
  float* values = keys + float_chunk_keys * key_pitch;

  const Task task = task_of(a, tiling);
  const Sequence sequence = sequence_of(a, task.batch);
  const Range walk = keys_of(a, tiling, task, sequence);
  const auto start_keys = [&](int first) {
    const float* start = row_of(a.key, task.batch, task.key_head, first);
    start_tile<float_chunk_keys, Capacity, key_pitch>(
        keys, [&](int row) { return start + row * a.key.row_stride; }, walk.end - first,
        a.head_size, tiling.is_aligned);
  };
  const auto start_values = [&](int first) {
    const float* start = row_of(a.value, task.batch, task.key_head, first) + task.first_column;
    start_tile<float_chunk_keys, columns, value_pitch>(
        values, [&](int row) { return start + row * a.value.row_stride; }, walk.end - first,
        a.value_head_size - task.first_column, tiling.is_aligned);
  };
  const auto query_at = [&](int row) {
    const int number = task.first_row + row;
    return row_of(a.query, task.batch, task.key_head * a.group + number % tiling.group,
                  number / tiling.group);
  };
  if (walk.begin < walk.end) {
    start_tile<float_tile_rows, Capacity, key_pitch>(
        queries, query_at, a.queries * a.group - task.first_row, a.head_size, tiling.is_aligned);
    start_keys(walk.begin);
  }

  const int warp_row = threadIdx.x / warp_threads * warp_rows;
  const int own_row = task.first_row + warp_row + row_lane();
  Row upper = start_row(a, tiling, task, sequence, own_row);
  Row lower = start_row(a, tiling, task, sequence, own_row + 8);
  float sums[2][columns / 4] = {};
  for (int first = walk.begin; first < walk.end; first += float_chunk_keys) {
    float biases[2][lane_keys];
    read_mask(a, upper, first, biases[0]);
    read_mask(a, lower, first, biases[1]);
    await_tiles();
    start_values(first);
    const bool is_seen = __any_sync(whole_warp, upper.sees_chunk(first) || lower.sees_chunk(first));
    float scores[2][lane_keys] = {};
    if (is_seen) {
      add_scores<key_pitch>(scores, queries + warp_row * key_pitch, keys, a.head_size);
      weigh(a, upper, first, biases[0], scores[0], sums[0]);
      weigh(a, lower, first, biases[1], scores[1], sums[1]);
    }
    await_tiles();
    if (first + float_chunk_keys < walk.end) {
      start_keys(first + float_chunk_keys);
    }
    if (is_seen) {
      add_values<value_pitch>(sums, scores, values);
    }
  }
  finish_row(a, tiling, task, upper, upper.query >= sequence.queries, sums[0]);
  finish_row(a, tiling, task, lower, lower.query >= sequence.queries, sums[1]);
  if (a.hides_keys && tiling.splits == 1 &&
      __any_sync(whole_warp,
                 may_be_spoiled(a, upper, sums[0]) | may_be_spoiled(a, lower, sums[1]))) {
    repeat_rows(a, tiling);
  }
}

// Left to itself, the compiler would spill registers to fit one more block.
extern "C" __global__ __launch_bounds__(float_tile_threads, 4) void attend_32(
    const __grid_constant__ AttentionArguments a, const __grid_constant__ FloatTiling tiling) {
  pdl_wait_then_launch();
  attend<32>(a, tiling);
}

extern "C" __global__ __launch_bounds__(float_tile_threads, uses_tf32 ? 4 : 3) void attend_64(
    const __grid_constant__ AttentionArguments a, const __grid_constant__ FloatTiling tiling) {
  pdl_wait_then_launch();
  attend<64>(a, tiling);
}

extern "C" __global__ __launch_bounds__(float_tile_threads, uses_tf32 ? 3 : 2) void attend_128(
    const __grid_constant__ AttentionArguments a, const __grid_constant__ FloatTiling tiling) {
  pdl_wait_then_launch();
  attend<128>(a, tiling);
}

extern "C" __global__ __launch_bounds__(float_tile_threads, uses_tf32 ? 3 : 2) void attend_256(
    const __grid_constant__ AttentionArguments a, const __grid_constant__ FloatTiling tiling) {
  pdl_wait_then_launch();
  attend<256>(a, tiling);
}

/// A warp for every 32 columns of a row. Lane i weighs split i, so there are at most 32.
extern "C" __global__ void merge(const __grid_constant__ AttentionArguments a,
                                 const __grid_constant__ FloatTiling tiling) {
  pdl_wait_then_launch();
  const int strips = (a.value_head_size + warp_threads - 1) / warp_threads;
  for (Index task = warp_index(); task < Index{a.batches} * a.heads * a.queries * strips;
       task += warp_count()) {
    const Index row = task / strips;
    const int column = task % strips * warp_threads + lane();
    const bool has_split = lane() < tiling.splits;
    const float* own = partial_of(a, tiling, row, lane()) + a.value_head_size;
    const float largest = has_split ? own[0] : -infinity();
    const float base = base_of(across_warp(largest, [](float x, float y) { return fmax(x, y); }));
    const float weight = __expf(largest - base);
    const float total = warp_sum(has_split ? own[1] * weight : 0);
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < tiling.splits; ++split) {
      const float partial = partial_of(a, tiling, row, split)[min(column, a.value_head_size - 1)];
      sum += partial * __shfl_sync(whole_warp, weight, split);
    }
    const int query = row % a.queries;
    const int batch = row / a.queries / a.heads;
    const bool is_zero = query >= sequence_of(a, batch).queries || gives_zeros(a, total);
    const int head = row / a.queries % a.heads;
    if (__any_sync(whole_warp, may_be_spoiled(a, total, sum))) {
      const int first = column - lane();
      attend_row(a, batch, head, query, first, min(first + warp_threads, a.value_head_size));
    } else if (column < a.value_head_size) {
      row_of(a.output, batch, head, query)[column] = is_zero ? 0 : sum / total;
    }
  }
}

}  // namespace tenon::cuda
