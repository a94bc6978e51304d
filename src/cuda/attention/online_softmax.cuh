#pragma once

// From a tile of products to a tile of weights: scaling, masking and the online softmax.
//
// The module defines PLAIN_SCORES as true if there is no mask and no softcap, and the scale is
// positive. Scaling then costs nothing, as part of the exponent. It defines MASKED if there is a
// mask.

#include "cuda/attention/kv_walk.cuh"
#include "cuda/attention/one_query.cuh"
#include "cuda/tiles/fragments.cuh"

namespace tenon::cuda {

constexpr bool has_plain_scores = PLAIN_SCORES;
constexpr bool has_mask = MASKED;
/// The code that repeats spoiled rows costs a short kernel a microsecond, even if it never runs.
constexpr bool may_repeat_rows = HIDES_KEYS;
constexpr float log2_e = 1.4426950408889634F;

/// A level is a score in the units that the softmax keeps its maximum in: powers of 2 for plain
/// scores, and otherwise powers of e, since a mask's lowest float would overflow if it were scaled.
constexpr float bits_per_level = has_plain_scores ? 1 : log2_e;

/// What a weight that was taken against one level is multiplied by, to be against a higher one.
__device__ inline float shrinkage(float from, float to) {
  return from == to ? 1 : fast_exp2((from - to) * bits_per_level);
}

/// Scales the products and caps them, unless the scores are plain.
template <int Columns>
__device__ __forceinline__ void scale_and_cap(const AttentionArguments& a, Sums<Columns>& scores) {
  if (has_plain_scores) {
    return;
  }
  if (a.softcap == 0) {
    scores.for_each([&](float& score, int, int) { score *= a.scale; });
    return;
  }
  // The hardware's tanh has only 11 bits.
  const float steepness = 2 * log2_e * a.scale / a.softcap;
  scores.for_each([&](float& score, int, int) {
    score = a.softcap - __fdividef(2 * a.softcap, fast_exp2(score * steepness) + 1);
  });
}

/// Adds this thread's share of Count aligned columns of a mask to one row of its scores, which
/// are scaled first.
template <int Count>
__device__ __forceinline__ void add_mask_pairs(float* values, const Element* first,
                                               float scale = 1) {
#pragma unroll
  for (int i = 0; i < Count / 8; ++i) {
    const unsigned pair = __ldg(reinterpret_cast<const unsigned*>(first + 8 * i));
    values[4 * i] = fmaf(values[4 * i], scale, widen(Element{static_cast<unsigned short>(pair)}));
    values[4 * i + 1] =
        fmaf(values[4 * i + 1], scale, widen(Element{static_cast<unsigned short>(pair >> 16)}));
  }
}

/// Adds a row of the mask to Count columns of the scores, from column First and key `start` on.
template <int First, int Count, int Columns>
__device__ __forceinline__ void add_mask(const AttentionArguments& a, Sums<Columns>& scores,
                                         int half, const Element* row, int start) {
  float* values = scores.values + First / 2 + 2 * half;
  const int key = start + first_column();
  if (a.mask_is_paired && start + Count <= a.keys) {
    add_mask_pairs<Count>(values, row + key);
    return;
  }
#pragma unroll
  for (int i = 0; i < Count / 4; ++i) {
    const int column = key + i / 2 * 8 + i % 2;
    values[i / 2 * 4 + i % 2] += column < a.keys ? widen(row[column]) : 0;
  }
}

/// A word with its `count` lowest bits set; any count will do.
__device__ inline unsigned lowest_bits(int count) {
  return __funnelshift_lc(~0U, 0, max(count, 0));
}

/// Gives -infinity to what one of the thread's rows does not see, among Count columns from column
/// First and key `start` on. Bit i of `parts` says whether it may see their i-th 16.
template <int First, int Count, int Columns>
__device__ __forceinline__ void hide_keys(Sums<Columns>& scores, int half, int start, Range visible,
                                          unsigned parts) {
#pragma unroll
  for (int base = 0; base < Count; base += 32) {
    unsigned seen =
        lowest_bits(visible.end - start - base) & ~lowest_bits(visible.begin - start - base);
    const unsigned pair = parts >> base / 16;
    seen &= (pair & 1) * 0xffff | (pair & 2) * 0x7fff8000;
    seen >>= first_column();
#pragma unroll
    for (int i = 0; i < (Count < 32 ? Count : 32) / 4; ++i) {
      float& score = scores.values[(First + base) / 2 + i / 2 * 4 + 2 * half + i % 2];
      score = (seen & 1U << (i / 2 * 8 + i % 2)) != 0 ? score : -infinity();
    }
  }
}

/// What a row has summed so far is against `level`, and its weights add up to `total`.
struct RowWeight {
  float level = -infinity();
  float total = 0;
};

/// What to multiply a finished row's sums by; 0 means that it gives zeros, even if they are NaN.
__device__ inline float final_factor(const AttentionArguments& a, int head, RowWeight row) {
  float factor = 1;
  if (a.sinks != nullptr) {
    const float sink = read(a.sinks, head) * (log2_e / bits_per_level);
    const float level = fmaxf(row.level, sink);
    factor = shrinkage(row.level, level);
    row.total = row.total * factor + (sink == -infinity() ? 0 : shrinkage(sink, level));
  }
  return gives_zeros(a, row.total) ? 0 : __fdividef(factor, row.total);
}

/// The softmax of a thread's two rows, over keys that come a tile at a time.
struct RunningSoftmax {
  /// Each total covers only this thread's columns.
  RowWeight rows[2];
  /// What the sums of the earlier tiles must be multiplied by.
  float rescale[2];

  /// Turns scores into weights. With `Fuses` it saves an instruction for each, and the largest
  /// weight is then only near 1.
  template <bool Fuses, int Columns>
  __device__ __forceinline__ void weigh(const AttentionArguments& a, Sums<Columns>& scores) {
    // A level is raised only when a score is far above it, so the sums seldom need rescaling.
    // Weights up to 2^8 lose nothing in half precision.
    constexpr float slack = 8 / bits_per_level;
    const float unit = has_plain_scores ? a.scale * log2_e : 1;
    float largest[2][2] = {{-infinity(), -infinity()}, {-infinity(), -infinity()}};
    scores.for_each([&](float& score, int half, int column) {
      largest[half][column % 2] = fmaxf(largest[half][column % 2], score);
    });
    float tops[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      tops[half] = unit * across_row(fmaxf(largest[half][0], largest[half][1]),
                                     [](float x, float y) { return fmaxf(x, y); });
    }
    if constexpr (has_mask && same<Element, float16>) {
      swallow_masked_scores(scores, tops);
    }
    float base[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      RowWeight& row = rows[half];
      const float level = tops[half] > row.level + slack ? tops[half] : row.level;
      rescale[half] = shrinkage(row.level, level);
      row = {level, row.total * rescale[half]};
      // While every key so far is hidden, subtracting -infinity would give NaN.
      base[half] = level == -infinity() ? 0 : level;
    }
    scores.for_each([&](float& score, int half, int) {
      const float level =
          Fuses ? fmaf(score, unit, -base[half]) : __fmul_rn(score, unit) - base[half];
      // A float16 mask is too small to overflow when it is scaled.
      constexpr bool scales_apart = Fuses && !has_plain_scores && same<Element, float16>;
      score = fast_exp2(scales_apart ? fmaf(score, bits_per_level, -base[half] * bits_per_level)
                                     : level * bits_per_level);
      rows[half].total += score;
    });
  }

  /// Only a row that has met nothing but masked keys can tell their scores apart, so all others
  /// skip this.
  template <int Columns>
  __device__ __forceinline__ void swallow_masked_scores(Sums<Columns>& scores,
                                                        float (&tops)[2]) const {
    constexpr float bound = lowest_float16 + 1024;
    const auto swallowed = [](float score) {
      return score < bound && score > -infinity() ? lowest_float16 : score;
    };
    const auto is_masked = [&](int half) { return fmaxf(tops[half], rows[half].level) < bound; };
    if (__any_sync(whole_warp, is_masked(0) || is_masked(1))) {
      scores.for_each([&](float& score, int, int) { score = swallowed(score); });
      tops[0] = swallowed(tops[0]);
      tops[1] = swallowed(tops[1]);
    }
  }

  template <int Columns>
  __device__ __forceinline__ void rescale_sums(Sums<Columns>& sums) const {
    if (__any_sync(whole_warp, rescale[0] != 1 || rescale[1] != 1)) {
      sums.for_each([&](float& sum, int half, int) { sum *= rescale[half]; });
    }
  }

  __device__ RowWeight whole_row(int half) const {
    return {rows[half].level, across_row(rows[half].total, [](float x, float y) { return x + y; })};
  }
};

}  // namespace tenon::cuda
