// Flash attention for training, from sm_80 on: with dropout, and its backward pass. The
// module defines HEAD_SIZE, MASKED and DROPS.
//
// The backward pass works the weights out again from the rows' log sums. It does so twice, in a
// kernel whose blocks own queries and in one whose blocks own keys, so that no sum needs atomics
// and no result depends on timing.

#include "cuda/attention/flash_training_tiles.cuh"

namespace tenon::cuda {

/// How many blocks of a gradient's kernel the registers of one multiprocessor must serve.
constexpr int gradient_blocks = head_size > 64 || sizeof(Element) > 2 ? 2 : 3;

/// Which head and which positions a block has. `first_own` is the first of the warp's 16.
struct Place {
  int head;
  int block_first;
  int first_own;
};

/// Under a causal mask the last queries take longest, so they start first.
__device__ Place place_of(int positions, bool from_the_end) {
  const int tiles = (positions + own_positions - 1) / own_positions;
  const int tile = from_the_end ? tiles - 1 - blockIdx.x % tiles : blockIdx.x % tiles;
  const int first = tile * own_positions;
  return {static_cast<int>(blockIdx.x / tiles), first,
          first + static_cast<int>(threadIdx.x / warp_threads * 16)};
}

/// One word for each of the thread's two rows.
template <typename Word>
struct Pair {
  Word of[2] = {};

  __device__ void load(const Word* words, int first, int count) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      of[half] = words[min(first + fragment_row(half), count - 1)];
    }
  }
};

__device__ inline bool is_kept(const Arguments& a, unsigned own_key, const Stage& stage,
                               int column) {
  if (!drops) {
    return true;
  }
  const unsigned mixed =
      (own_key ^ stage.dropout_keys[column + first_column()]) * a.first_multiplier;
  return (mixed ^ mixed >> a.shift) * a.second_multiplier >= a.threshold;
}

/// The scores of the warp's own positions against the stage's, which start at `first`.
template <bool OwnsQueries>
__device__ __forceinline__ Sums<walked> scores_of(const Arguments& a, const OwnRows& own,
                                                  int first_own, const Stage& stage, int first) {
  Sums<walked> scores = products_with(own, stage.first);
  MaskTile<OwnsQueries>::apply(a, stage, scores);
  const int last_key = OwnsQueries ? first + walked - 1 : first_own + 15;
  // A query past the end adds nothing to a key's gradient only while its weight is finite.
  const bool has_spare_queries = is_masked && !OwnsQueries && first + walked > a.queries;
  if (last_key >= a.keys || has_spare_queries ||
      (a.is_causal && last_key > (OwnsQueries ? first_own : first))) {
    scores.for_each([&](float& score, int half, int column) {
      const int mine = first_own + fragment_row(half);
      const int other = first + column + first_column();
      const int key = OwnsQueries ? other : mine;
      const int query = OwnsQueries ? mine : other;
      if (key >= a.keys || (has_spare_queries && query >= a.queries) ||
          (a.is_causal && key > query)) {
        score = -infinity();
      }
    });
  }
  return scores;
}

/// For a block that owns queries: calls work(stage, first) for the tiles of keys that it sees.
template <typename Work>
__device__ __forceinline__ void walk_keys(const Arguments& a, const Place& place, Work work) {
  const Rows keys(a, a.key, place.head, a.keys);
  const Rows values(a, a.value, place.head, a.keys);
  const auto start = [&](Stage& stage, int first) {
    keys.start_tile<walked, head_size>(stage.first, first, 0, head_size);
    values.start_tile<walked, head_size>(stage.second, first, 0, head_size);
    MaskTile<true>::start(a, place.head, stage, place.block_first, first);
    if (drops) {
      start_words(stage.dropout_keys, a.column_keys, first, a.keys);
    }
  };
  const int end = a.is_causal ? min(a.keys, place.block_first + own_positions) : a.keys;
  walk(0, end, start, [&](const Stage& stage, int first) {
    if (!MaskTile<true>::hides_all(a, stage)) {
      work(stage, first);
    }
  });
}

__device__ Pair<unsigned> row_keys_of(const Arguments& a, const Place& place) {
  Pair<unsigned> keys;
  if (drops) {
    keys.load(a.row_keys + Index{place.head} * a.queries, place.first_own, a.queries);
  }
  return keys;
}

/// Writes a number for each of the warp's queries. The four lanes of a row all have it.
__device__ void store_by_query(const Arguments& a, const Place& place, float* numbers,
                               const float (&own)[2]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (const int query = place.first_own + fragment_row(half);
        query < a.queries && first_column() == 0) {
      numbers[Index{place.head} * a.queries + query] = own[half];
    }
  }
}

__device__ inline float sum_across_row(float value) {
  return across_row(value, [](float left, float right) { return left + right; });
}

extern "C" __global__ void __launch_bounds__(flash_training_threads)
    attend(const __grid_constant__ Arguments a) {
  pdl_wait_then_launch();
  const Place place = place_of(a.queries, true);
  const OwnRows query = Rows(a, a.query, place.head, a.queries).load(place.first_own);
  const Pair<unsigned> row_keys = row_keys_of(a, place);
  // It starts finite, so that a row which has seen no key gives weights of 0 and not NaN.
  float largest[2] = {-3.4028234e38F, -3.4028234e38F};
  float totals[2] = {};
  Sums<head_size> results{};
  walk_keys(a, place, [&](const Stage& stage, int first) {
    Sums<walked> weights = scores_of<true>(a, query, place.first_own, stage, first);
    float raised[2] = {largest[0], largest[1]};
    weights.for_each(
        [&](float score, int half, int) { raised[half] = fmaxf(raised[half], score); });
    float decay[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      raised[half] =
          across_row(raised[half], [](float left, float right) { return fmaxf(left, right); });
      decay[half] = __expf(largest[half] - raised[half]);
      largest[half] = raised[half];
      totals[half] *= decay[half];
    }
    results.for_each([&](float& result, int half, int) { result *= decay[half]; });
    weights.for_each([&](float& weight, int half, int column) {
      weight = __expf(weight - largest[half]);
      totals[half] += weight;
      weight = is_kept(a, row_keys.of[half], stage, column) ? weight : 0;
    });
    add_product(results, weights, stage.second);
  });
  float factors[2];
  float log_sums[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = sum_across_row(totals[half]);
    factors[half] = total == 0 ? 0 : a.kept_factor / total;
    // Any finite number gives a row that sees no key its weights of 0 again.
    log_sums[half] = total == 0 ? 0 : largest[half] + logf(total);
  }
  Rows(a, a.result, place.head, a.queries).store(place.first_own, results, factors);
  store_by_query(a, place, a.log_sums, log_sums);
}

/// For each of the thread's two rows.
__device__ __forceinline__ Pair<float> dot_rows(const OwnRows& left, const OwnRows& right) {
  Pair<float> sums;
#pragma unroll
  for (int i = 0; i < head_size / 2; ++i) {
    sums.of[i / 2 % 2] += left[i] * right[i];
  }
  return {{sum_across_row(sums.of[0]), sum_across_row(sums.of[1])}};
}

/// It also leaves the shifts for the kernel below.
extern "C" __global__ void __launch_bounds__(flash_training_threads, gradient_blocks)
    query_gradient(const __grid_constant__ Arguments a) {
  pdl_wait_then_launch();
  const Place place = place_of(a.queries, true);
  const auto load = [&](const Heads& rows) {
    return Rows(a, rows, place.head, a.queries).load(place.first_own);
  };
  const OwnRows query = load(a.query);
  const OwnRows gradient = load(a.result_gradient);
  const Pair<unsigned> row_keys = row_keys_of(a, place);
  Pair<float> log_sums;
  log_sums.load(a.log_sums + Index{place.head} * a.queries, place.first_own, a.queries);
  const Pair<float> shifts = dot_rows(gradient, load(a.result));
  // A row's gradients add up to 0. In float32, what rounding leaves of that goes into its shift,
  // since the keys' gradients would otherwise all lean one way.
  float left_over[2] = {};
  Sums<head_size> sums{};
  walk_keys(a, place, [&](const Stage& stage, int first) {
    Sums<walked> scores = scores_of<true>(a, query, place.first_own, stage, first);
    const Sums<walked> of_weights = products_with(gradient, stage.second);
    const float* of_weight = of_weights.values;
    scores.for_each([&](float& score, int half, int column) {
      const float kept = is_kept(a, row_keys.of[half], stage, column) ? a.kept_factor : 0;
      score = __expf(score - log_sums.of[half]) * (*of_weight++ * kept - shifts.of[half]);
      left_over[half] += sizeof(Element) > 2 ? score : 0;
    });
    add_product(sums, scores, stage.first);
  });
  store_by_query(
      a, place, a.shifts,
      {shifts.of[0] + sum_across_row(left_over[0]), shifts.of[1] + sum_across_row(left_over[1])});
  Rows(a, a.of_query, place.head, a.queries).store(place.first_own, sums, {a.scale, a.scale});
}

/// Its tiles are the transposes of the others': a row for each key.
extern "C" __global__ void __launch_bounds__(flash_training_threads, gradient_blocks)
    key_gradients(const __grid_constant__ Arguments a) {
  pdl_wait_then_launch();
  const Place place = place_of(a.keys, false);
  const OwnRows key = Rows(a, a.key, place.head, a.keys).load(place.first_own);
  const OwnRows value = Rows(a, a.value, place.head, a.keys).load(place.first_own);
  Pair<unsigned> column_keys;
  if (drops) {
    column_keys.load(a.column_keys, place.first_own, a.keys);
  }
  const Rows queries(a, a.query, place.head, a.queries);
  const Rows gradients(a, a.result_gradient, place.head, a.queries);
  const Index first_row = Index{place.head} * a.queries;
  const auto start = [&](Stage& stage, int first) {
    queries.start_tile<walked, head_size>(stage.first, first, 0, head_size);
    gradients.start_tile<walked, head_size>(stage.second, first, 0, head_size);
    MaskTile<false>::start(a, place.head, stage, first, place.block_first);
    start_words(stage.log_sums, a.log_sums + first_row, first, a.queries);
    start_words(stage.shifts, a.shifts + first_row, first, a.queries);
    if (drops) {
      start_words(stage.dropout_keys, a.row_keys + first_row, first, a.queries);
    }
  };
  Sums<head_size> of_key{};
  Sums<head_size> of_value{};
  // A query past the last is all zeros, and so adds nothing.
  walk(a.is_causal ? place.block_first : 0, a.queries, start, [&](const Stage& stage, int first) {
    if (MaskTile<false>::hides_all(a, stage)) {
      return;
    }
    Sums<walked> weights = scores_of<false>(a, key, place.first_own, stage, first);
    Sums<walked> of_scores = products_with(value, stage.second);
    float* of_score = of_scores.values;
    weights.for_each([&](float& weight, int half, int column) {
      const int query = column + first_column();
      const float whole = __expf(weight - stage.log_sums[query]);
      weight = is_kept(a, column_keys.of[half], stage, column) ? whole : 0;
      *of_score = weight * a.kept_factor * *of_score - whole * stage.shifts[query];
      ++of_score;
    });
    add_product(of_value, weights, stage.second);
    add_product(of_key, of_scores, stage.first);
  });
  Rows(a, a.of_key, place.head, a.keys).store(place.first_own, of_key, {a.scale, a.scale});
  Rows(a, a.of_value, place.head, a.keys)
      .store(place.first_own, of_value, {a.kept_factor, a.kept_factor});
}

}  // namespace tenon::cuda
