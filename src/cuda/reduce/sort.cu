// Sort. Each pass turns lists of positions into sorted runs, and keeps only the start of each run.
// Every pass is stable, so ties stay in the order that the first one lists them in.

#include "cuda/reduce/sort_parameters.h"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

constexpr bool has_wide_keys = sizeof(Number) == 8;
constexpr uint64 last_key = has_wide_keys ? ~uint64{0} : ~uint32{0};

/// An unsigned number that rises as the element does.
template <typename T>
__device__ uint64 rising_bits(T value) {
  constexpr uint64 sign = last_key / 2 + 1;
  if constexpr (is_real<T>) {
    const T no_negative_zero = value == 0 ? 0 : value;
    const uint64 bits = has_wide_keys ? static_cast<uint64>(__double_as_longlong(no_negative_zero))
                                      : __float_as_uint(no_negative_zero);
    return bits ^ ((bits & sign) != 0 ? last_key : sign);
  } else {
    return (static_cast<uint64>(value) + (T(-1) < T(1) ? sign : 0)) & last_key;
  }
}

/// Smaller keys come first.
__device__ uint64 key_at(const SortArguments& a, Index row, Index position) {
  const Number value = read(a.elements, row * a.length + position);
  if (value != value) {
    return a.nan_first ? 0 : last_key;
  }
  return rising_bits(value) ^ (a.descending ? last_key : 0);
}

__device__ Index listed(const SortArguments& a, Index row, Index place) {
  if (a.source != nullptr) {
    return a.source[row * a.source_length + place];
  }
  return a.later_first ? a.length - 1 - place : place;
}

/// A key with its place in its run, which breaks ties.
template <bool IsWide>
struct Ranked {
  uint64 word;

  __device__ static Ranked of(uint64 key, int place) { return {key << 32 | place}; }
  __device__ int place() const { return static_cast<int>(word % sort_slots); }
  __device__ bool operator<(Ranked other) const { return word < other.word; }
};

template <>
struct alignas(16) Ranked<true> {
  uint64 key;
  uint64 tie;

  __device__ static Ranked of(uint64 key, int place) { return {key, static_cast<uint64>(place)}; }
  __device__ int place() const { return static_cast<int>(tie); }
  __device__ bool operator<(Ranked other) const {
    return key < other.key || (key == other.key && tie < other.tie);
  }
};

using Entry = Ranked<has_wide_keys>;

/// Each thread puts one pair in order: a slot whose bit `half` is clear, and the slot that differs
/// from it in the bits of `flip`.
__device__ void order_pairs(Entry* entries, int half, int flip) {
  const int low = 2 * threadIdx.x - (threadIdx.x & (half - 1));
  const Entry first = entries[low];
  const Entry second = entries[low ^ flip];
  if (second < first) {
    entries[low] = second;
    entries[low ^ flip] = first;
  }
  __syncthreads();
}

/// A bitonic network. To find only the first of each run, a tournament is enough.
__device__ void order_runs(Entry* entries, int run, bool only_first) {
  for (int half = 1; half < run; half *= 2) {
    if (only_first) {
      order_pairs(entries, half, half);
      continue;
    }
    order_pairs(entries, half, 2 * half - 1);
    for (int distance = half / 2; distance > 0; distance /= 2) {
      order_pairs(entries, distance, distance);
    }
  }
}

/// Sorts runs whose length is a power of two, as many at once as fill a block's slots.
extern "C" __global__ __launch_bounds__(sort_threads) void sort_runs(
    const __grid_constant__ SortArguments a) {
  pdl_wait_then_launch();
  __shared__ Entry entries[sort_slots];
  const int run = static_cast<int>(a.run);
  const Index row_runs = (a.source_length + run - 1) / run;
  const int block_runs = sort_slots / run;
  for (Index first = Index{blockIdx.x} * block_runs; first < a.rows * row_runs;
       first += Index{gridDim.x} * block_runs) {
    for (int slot = threadIdx.x; slot < sort_slots; slot += sort_threads) {
      const Index row = (first + slot / run) / row_runs;
      const Index place = (first + slot / run) % row_runs * run + slot % run;
      const bool is_padding = row >= a.rows || place >= a.source_length;
      const uint64 key = is_padding ? last_key : key_at(a, row, listed(a, row, place));
      entries[slot] = Entry::of(key, slot % run);
    }
    __syncthreads();
    order_runs(entries, run, a.kept == 1);
    for (int slot = threadIdx.x; slot < sort_slots; slot += sort_threads) {
      const Index row = (first + slot / run) / row_runs;
      const Index number = (first + slot / run) % row_runs;
      const int rank = slot % run;
      if (row < a.rows && rank < a.kept && number * run + rank < a.source_length) {
        a.target[row * a.target_length + number * a.kept + rank] =
            listed(a, row, number * run + entries[slot].place());
      }
    }
    __syncthreads();
  }
}

/// Merges neighbouring runs. A thread finds by bisection how many of the other run come before its
/// own element.
extern "C" __global__ void merge_runs(const __grid_constant__ SortArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.rows * a.source_length; i += thread_count()) {
    const Index row = i / a.source_length;
    const Index place = i % a.source_length;
    const Index number = place / a.run;
    const Index position = a.source[i];
    const uint64 key = key_at(a, row, position);
    const Index other = (number ^ 1) * a.run;
    Index before = 0;
    for (Index end = min(a.run, a.source_length - other); before < end;) {
      const Index middle = (before + end) / 2;
      const uint64 rival = key_at(a, row, a.source[row * a.source_length + other + middle]);
      if (rival < key || (rival == key && other < place)) {
        before = middle + 1;
      } else {
        end = middle;
      }
    }
    const Index rank = place - number * a.run + before;
    if (rank < a.kept) {
      a.target[row * a.target_length + number / 2 * a.kept + rank] = position;
    }
  }
}

}  // namespace tenon::cuda
