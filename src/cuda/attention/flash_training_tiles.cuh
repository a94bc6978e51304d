#pragma once

// How the kernels of flash_training.cu move their tiles. A block keeps its own queries or keys
// in registers, and walks the other kind through two stages of shared memory.

#include "cuda/attention/flash_training_matmuls.cuh"

namespace tenon::cuda {

using Arguments = FlashTrainingArguments;

constexpr bool is_masked = MASKED;
constexpr bool drops = DROPS;
constexpr int piece_elements = 16 / sizeof(Element);

/// One head's rows. Those from `count` on read as zeros, and are never written.
struct Rows {
  Element* data;
  Index stride;
  int count;

  __device__ Rows(const Arguments& a, const Heads& rows, int head, int count)
      : data(static_cast<Element*>(rows.data) + head / a.heads * rows.batch_stride +
             head % a.heads * rows.head_stride),
        stride(rows.row_stride),
        count(count) {}

  /// A warp's 16 rows, from `first` on.
  __device__ __forceinline__ OwnRows load(int first) const {
    OwnRows own;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first + fragment_row(half);
      const Element* source = data + row * stride + first_column();
#pragma unroll
      for (int piece = 0; piece < head_size / 8; ++piece) {
        own.load_pair(2 * piece + half, row < count ? source + 8 * piece : nullptr);
      }
    }
    return own;
  }

  /// `factors` has one for each of the thread's two rows.
  __device__ __forceinline__ void store(int first, const Sums<head_size>& sums,
                                        const float (&factors)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first + fragment_row(half);
      Element* target = data + row * stride + first_column();
#pragma unroll
      for (int piece = 0; piece < head_size / 8; ++piece) {
        const float* pair = sums.values + 4 * piece + 2 * half;
        if (row < count) {
          store_pair(target + 8 * piece, pair[0] * factors[half], pair[1] * factors[half]);
        }
      }
    }
  }

  /// The block starts copying a tile of `Height` rows, which are `length` long in all.
  template <int Height, int Width>
  __device__ __forceinline__ void start_tile(Element* tile, int first_row, int first_column,
                                             int length) const {
    constexpr int pieces = Width / piece_elements;
#pragma unroll
    for (int pass = 0; pass < Height * pieces; pass += flash_training_threads) {
      const int row = (pass + threadIdx.x) / pieces;
      const int column = threadIdx.x % pieces * piece_elements;
      const bool is_real = first_row + row < count && first_column + column < length;
      cp_async(shared_address(tile + row * (Width + tile_padding) + column),
               is_real ? data + (first_row + row) * stride + first_column + column : data, is_real);
    }
  }
};

/// What a block needs of the positions that it walks.
struct Stage {
  /// Keys and values, or queries and their results' gradients.
  Element first[walked * pitch];
  Element second[walked * pitch];
  unsigned dropout_keys[walked];
  float log_sums[walked];
  float shifts[walked];
#if MASKED
  /// A row for each query.
  Element mask[own_positions * (walked + tile_padding)];
#endif
};

static_assert(sizeof(Stage) == flash_training_stage_bytes(head_size, sizeof(Element), is_masked));

/// Starts copying a word for each walked position, with zeros from `count` on.
__device__ inline void start_words(void* tile, const void* words, int first, int count) {
  if (const int position = first + threadIdx.x; threadIdx.x < walked) {
    cp_async_cached<4>(shared_address(tile) + 4 * threadIdx.x,
                       static_cast<const unsigned*>(words) + min(position, count - 1),
                       position < count);
  }
}

/// The mask of a tile, as the warps of a block that owns queries, or else keys, see it.
template <bool OwnsQueries>
struct MaskTile {
  static constexpr int height = OwnsQueries ? own_positions : walked;
  static constexpr int width = OwnsQueries ? walked : own_positions;

  /// All queries share a mask of padding, and the tile then has only its first row.
  __device__ static bool has_one_row(const Arguments& a) { return a.mask.row_stride == 0; }

  __device__ static void start(const Arguments& a, int head, Stage& stage, int first_query,
                               int first_key) {
#if MASKED
    const Rows mask(a, a.mask, head, a.queries);
    if (a.mask_is_aligned && has_one_row(a)) {
      if (const int column = threadIdx.x * piece_elements; column < width) {
        const bool is_real = first_key + column < a.keys;
        cp_async(shared_address(stage.mask + column),
                 mask.data + (is_real ? first_key + column : 0), is_real);
      }
      return;
    }
    if (a.mask_is_aligned) {
      mask.start_tile<height, width>(stage.mask, first_query, first_key, a.keys);
      return;
    }
    const int count = has_one_row(a) ? width : height * width;
    for (int place = threadIdx.x; place < count; place += flash_training_threads) {
      const int query = first_query + place / width;
      const int key = first_key + place % width;
      stage.mask[place / width * (width + tile_padding) + place % width] =
          query < a.queries && key < a.keys ? mask.data[query * mask.stride + key] : Element();
    }
#endif
  }

  /// `half` and `column` are as Sums::for_each() gives them.
  template <bool HasOneRow>
  __device__ __forceinline__ static float at(const Stage& stage, int half, int column) {
#if MASKED
    constexpr int row_pitch = HasOneRow ? 0 : width + tile_padding;
    const int own = threadIdx.x / warp_threads * 16 + fragment_row(half);
    const int other = column + first_column();
    return widen(stage.mask[OwnsQueries ? own * row_pitch + other : other * row_pitch + own]);
#else
    return 0;
#endif
  }

  /// Scales the products, and adds the mask.
  __device__ __forceinline__ static void apply(const Arguments& a, const Stage& stage,
                                               Sums<walked>& scores) {
    if (!is_masked) {
      scores.for_each([&](float& score, int, int) { score *= a.scale; });
    } else if (has_one_row(a)) {
      scores.for_each([&](float& score, int half, int column) {
        score = fmaf(score, a.scale, at<true>(stage, half, column));
      });
    } else {
      scores.for_each([&](float& score, int half, int column) {
        score = fmaf(score, a.scale, at<false>(stage, half, column));
      });
    }
  }

  /// Whether it hides everything from this warp, as half of a causal mask does.
  __device__ __forceinline__ static bool hides_all(const Arguments& a, const Stage& stage) {
    return is_masked &&
           __all_sync(whole_warp, (has_one_row(a) ? largest<true>(stage) : largest<false>(stage)) ==
                                      -infinity());
  }

 private:
  template <bool HasOneRow>
  __device__ __forceinline__ static float largest(const Stage& stage) {
    float found = -infinity();
#pragma unroll
    for (int i = 0; i < walked / 2; ++i) {
      found = fmaxf(found, at<HasOneRow>(stage, i / 2 % 2, i / 4 * 8 + i % 2));
    }
    return found;
  }
};

/// Calls work(stage, first) for each tile of positions, after start(stage, first) has filled it.
template <typename Start, typename Work>
__device__ __forceinline__ void walk(int first, int end, Start start, Work work) {
  extern __shared__ __align__(16) unsigned char shared[];
  Stage* stages = reinterpret_cast<Stage*>(shared);
  if (first < end) {
    start(stages[0], first);
  }
  for (int turn = 0; first < end; first += walked, turn ^= 1) {
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
    if (first + walked < end) {
      start(stages[turn ^ 1], first + walked);
    }
    work(stages[turn], first);
  }
}

}  // namespace tenon::cuda
