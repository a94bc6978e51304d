// Sort. Short rows, and the first few of long ones, go through a bitonic network: each pass turns
// lists of positions into sorted runs, and keeps only the start of each. For up to 32 of a long
// row, a warp picks them as it reads a run. The rest take an LSD radix sort. Every pass is stable,
// so ties stay in the order that the first one lists them in.

#include "cuda/reduce/sort_parameters.h"
#include "cuda/tiles/block_prefix.cuh"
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
  using Key = uint32;
  uint64 word;

  __device__ static Ranked of(uint64 key, int place) { return {key << 32 | place}; }
  __device__ int place() const { return static_cast<int>(word); }
  template <typename Shuffle>
  __device__ Ranked shuffled(Shuffle shuffle) const {
    return {shuffle(word)};
  }
  __device__ bool operator<(Ranked other) const { return word < other.word; }
};

template <>
struct alignas(16) Ranked<true> {
  using Key = uint64;
  uint64 key;
  uint64 tie;

  __device__ static Ranked of(uint64 key, int place) { return {key, static_cast<uint64>(place)}; }
  __device__ int place() const { return static_cast<int>(tie); }
  template <typename Shuffle>
  __device__ Ranked shuffled(Shuffle shuffle) const {
    return {shuffle(key), shuffle(static_cast<unsigned>(tie))};
  }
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

__device__ Entry from_lane(Entry entry, int source) {
  return entry.shuffled([&](auto part) { return __shfl_sync(whole_warp, part, source); });
}

/// Lane i holds the i-th best so far. Few elements beat the last that is kept, and only those are
/// put in their place.
__device__ __forceinline__ void admit(Entry& best, Entry& bar, Entry own, int kept) {
  for (unsigned left = __ballot_sync(whole_warp, own < bar); left != 0;) {
    const int source = __ffs(left) - 1;
    const Entry entering = from_lane(own, source);
    const Entry better = from_lane(best, max(lane() - 1, 0));
    if (entering < best) {
      best = lane() > 0 && entering < better ? better : entering;
    }
    bar = from_lane(best, kept - 1);
    left = __ballot_sync(whole_warp, lane() > source && own < bar);
  }
}

extern "C" __global__ void select_runs(const __grid_constant__ SortArguments a) {
  pdl_wait_then_launch();
  constexpr int batch = 8;
  const Entry worst = Entry::of(last_key, max_small_count);
  const Index row_runs = (a.source_length + a.run - 1) / a.run;
  for (Index task = warp_index(); task < a.rows * row_runs; task += warp_count()) {
    const Index row = task / row_runs;
    const Index start = task % row_runs * a.run;
    const int length = min(a.run, a.source_length - start);
    Entry best = worst;
    Entry bar = worst;
    for (int first = lane(); first - lane() < length; first += batch * warp_threads) {
      Entry entries[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int place = first + i * warp_threads;
        const uint64 key = key_at(a, row, listed(a, row, start + min(place, length - 1)));
        entries[i] = place < length ? Entry::of(key, place) : worst;
      }
#pragma unroll
      for (const Entry entry : entries) {
        admit(best, bar, entry, a.kept);
      }
    }
    if (lane() < a.kept && lane() < length) {
      a.target[row * a.target_length + task % row_runs * a.kept + lane()] =
          listed(a, row, start + best.place());
    }
  }
}

/// A tile of a row, in one pass of the radix sort. A warp has a stretch of it.
class RadixTile {
 public:
  __device__ RadixTile(const RadixArguments& a, Index number)
      : a_(a), row_(number / a.tiles), tile_(number - row_ * a.tiles) {
#pragma unroll
    for (int item = 0; item < radix_items; ++item) {
      const Index place = tile_ * radix_tile + slot_of(item);
      const Index offset = row_ * a.sort.length + place;
      if (place >= a.sort.length) {
        continue;
      }
      if (a.source.keys == nullptr) {
        positions_[item] = listed(a.sort, row_, place);
        keys_[item] = key_at(a.sort, row_, positions_[item]);
      } else {
        positions_[item] = a.source.positions[offset];
        keys_[item] = a.stores_wide_keys ? static_cast<const uint64*>(a.source.keys)[offset]
                                         : static_cast<const uint32*>(a.source.keys)[offset];
      }
    }
  }

  __device__ void count() const {
    __shared__ unsigned counts[radix_digits];
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int item = 0; item < radix_items; ++item) {
      if (slot_of(item) < size()) {
        atomicAdd(&counts[digit_of(keys_[item])], 1U);
      }
    }
    __syncthreads();
    own_count() = counts[threadIdx.x];
  }

  /// It is sorted in shared memory first, so that the stores of each digit are contiguous.
  __device__ void move() const {
    __shared__ unsigned by_warp[block_warps][radix_digits];
    __shared__ unsigned shifts[radix_digits];
    __shared__ Key keys[radix_tile];
    __shared__ unsigned positions[radix_tile];
    unsigned* own = by_warp[threadIdx.x / warp_threads];
    unsigned ranks[radix_items];
    rank_in_warp(own, ranks);
    __syncthreads();
    unsigned count = 0;
    for (auto& warp : by_warp) {
      count += warp[threadIdx.x];
    }
    unsigned start = block_prefix(count);
    shifts[threadIdx.x] =
        block_prefix(a_.totals[row_ * radix_digits + threadIdx.x]) + own_count() - start;
    for (auto& warp : by_warp) {
      const unsigned of_warp = warp[threadIdx.x];
      warp[threadIdx.x] = start;
      start += of_warp;
    }
    __syncthreads();
#pragma unroll
    for (int item = 0; item < radix_items; ++item) {
      if (slot_of(item) < size()) {
        const unsigned slot = own[digit_of(keys_[item])] + ranks[item];
        keys[slot] = keys_[item];
        positions[slot] = positions_[item];
      }
    }
    __syncthreads();
    for (unsigned slot = threadIdx.x; slot < size(); slot += block_threads) {
      store(slot + shifts[digit_of(keys[slot])], keys[slot], positions[slot]);
    }
    __syncthreads();
  }

 private:
  using Key = Entry::Key;

  __device__ static int slot_of(int item) {
    return (threadIdx.x / warp_threads * radix_items + item) * warp_threads + lane();
  }
  __device__ int size() const {
    return min(a_.sort.length - tile_ * radix_tile, Index{radix_tile});
  }
  __device__ unsigned digit_of(Key key) const { return (key >> a_.shift) % radix_digits; }
  __device__ unsigned& own_count() const {
    return a_.counts[(row_ * radix_digits + threadIdx.x) * a_.tiles + tile_];
  }

  /// Each item's rank among those of its digit in the warp, and how many the warp has of each.
  __device__ void rank_in_warp(unsigned* counts, unsigned (&ranks)[radix_items]) const {
    for (int digit = lane(); digit < radix_digits; digit += warp_threads) {
      counts[digit] = 0;
    }
#pragma unroll
    for (int item = 0; item < radix_items; ++item) {
      const unsigned digit = digit_of(keys_[item]);
      unsigned peers = __ballot_sync(whole_warp, slot_of(item) < size());
#pragma unroll
      for (int bit = 0; bit < radix_bits; ++bit) {
        const bool is_set = (digit >> bit & 1) != 0;
        peers &= __ballot_sync(whole_warp, is_set) ^ (is_set ? 0 : whole_warp);
      }
      __syncwarp();
      ranks[item] = counts[digit] + __popc(peers & ((1U << lane()) - 1));
      __syncwarp();
      if (peers >> lane() == 1) {
        counts[digit] = ranks[item] + 1;
      }
    }
  }

  __device__ void store(unsigned rank, Key key, unsigned position) const {
    const Index offset = row_ * a_.sort.length + rank;
    if (a_.target.keys == nullptr) {
      if (rank < a_.sort.kept) {
        a_.sort.target[row_ * a_.sort.kept + rank] = position;
      }
      return;
    }
    a_.target.positions[offset] = position;
    if (a_.stores_wide_keys) {
      static_cast<uint64*>(a_.target.keys)[offset] = key;
    } else {
      static_cast<uint32*>(a_.target.keys)[offset] = key;
    }
  }

  const RadixArguments& a_;
  Index row_;
  Index tile_;
  Key keys_[radix_items] = {};
  unsigned positions_[radix_items] = {};
};

extern "C" __global__ void count_digits(const __grid_constant__ RadixArguments a) {
  pdl_wait_then_launch();
  for (Index tile = blockIdx.x; tile < a.sort.rows * a.tiles; tile += gridDim.x) {
    RadixTile(a, tile).count();
  }
}

/// A warp takes one digit of a row, and each of its lanes some of the tiles.
extern "C" __global__ void total_digits(const __grid_constant__ RadixArguments a) {
  pdl_wait_then_launch();
  const Index share = (a.tiles + warp_threads - 1) / warp_threads;
  const Index end = min((lane() + 1) * share, a.tiles);
  for (Index digit = warp_index(); digit < a.sort.rows * radix_digits; digit += warp_count()) {
    unsigned* counts = a.counts + digit * a.tiles;
    unsigned own = 0;
#pragma unroll 8
    for (Index tile = lane() * share; tile < end; ++tile) {
      own += counts[tile];
    }
    unsigned total = warp_prefix(own);
    for (Index tile = lane() * share; tile < end; ++tile) {
      const unsigned count = counts[tile];
      counts[tile] = total;
      total += count;
    }
    if (lane() == warp_threads - 1) {
      a.totals[digit] = total;
    }
  }
}

extern "C" __global__ void move_digits(const __grid_constant__ RadixArguments a) {
  pdl_wait_then_launch();
  for (Index tile = blockIdx.x; tile < a.sort.rows * a.tiles; tile += gridDim.x) {
    RadixTile(a, tile).move();
  }
}

}  // namespace tenon::cuda
