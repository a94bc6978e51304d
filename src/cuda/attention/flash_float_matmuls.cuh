#pragma once

// The two matmuls of flash_float.cu, by FMA or, if USES_TF32 is set, on the tensor cores.
//
// A warp has 16 rows. A thread has rows row_lane() and row_lane() + 8, and shares them with three
// other lanes. Of every 8 keys it scores the two from 2 * key_lane() on, and of every 32 columns
// of the output it sums the eight from 8 * key_lane() on.

#include "cuda/attention/flash_float_parameters.h"
#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr bool uses_tf32 = USES_TF32;
constexpr int lane_keys = float_chunk_keys / 4;

/// mma.sync puts the lanes of a row side by side. For FMA, loads from shared memory are cheaper if
/// neighbours read the same key.
constexpr int key_lane_step = uses_tf32 ? 1 : 8;

__device__ inline int row_lane() {
  return uses_tf32 ? lane() / 4 : lane() % 8;
}

__device__ inline int key_lane() {
  return lane() / key_lane_step % 4;
}

/// Which key of the chunk a lane's score is for.
__device__ inline int key_of(int score, int key_lane) {
  return score / 2 * 8 + 2 * key_lane + score % 2;
}

struct Four {
  float values[4];
};

__device__ inline Four four_at(const float* address) {
  const float4 four = *reinterpret_cast<const float4*>(address);
  return {{four.x, four.y, four.z, four.w}};
}

#if USES_TF32

/// The tensor cores cut off the low bits, which would shrink every product. This adds 0.35 to 0.7
/// of the last place first, a half on average, in one instruction where cvt.rna takes three.
__device__ inline unsigned rounded(float value) {
  return __float_as_uint(value * (1 + 0.7071F / 2048));
}

/// 16x8 by 8x8. The order along the head size is free, so a lane gives any two neighbours. `upper`
/// and `lower` are its two rows, and their sums lie `step` apart.
__device__ __forceinline__ void multiply_fragment(float* upper_sums, float* lower_sums, int step,
                                                  const float* upper, const float* lower,
                                                  float first, float second) {
  float sums[] = {upper_sums[0], upper_sums[step], lower_sums[0], lower_sums[step]};
  const unsigned left[] = {rounded(upper[0]), rounded(lower[0]), rounded(upper[1]),
                           rounded(lower[1])};
  const unsigned right[] = {rounded(first), rounded(second)};
  mma<float>(sums, left, right);
  upper_sums[0] = sums[0];
  upper_sums[step] = sums[1];
  lower_sums[0] = sums[2];
  lower_sums[step] = sums[3];
}

/// Both operands have zeros from `head_size` up to the next multiple of 16.
template <int Pitch>
__device__ __forceinline__ void add_scores(float (&scores)[2][lane_keys], const float* queries,
                                           const float* keys, int head_size) {
  const int own = row_lane() * Pitch + 4 * key_lane();
#pragma unroll 2
  for (int d = 0; d < head_size; d += 16) {
    const Four upper = four_at(queries + own + d);
    const Four lower = four_at(queries + own + 8 * Pitch + d);
#pragma unroll
    for (int score = 0; score < lane_keys; score += 2) {
      const Four key = four_at(keys + own + 4 * score * Pitch + d);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        multiply_fragment(scores[0] + score, scores[1] + score, 1, upper.values + i,
                          lower.values + i, key.values[i], key.values[i + 1]);
      }
    }
  }
}

/// Of 32 columns, fragment i takes those that are i past a multiple of 4.
template <int Pitch, int LaneColumns>
__device__ __forceinline__ void add_values(float (&sums)[2][LaneColumns],
                                           const float (&weights)[2][lane_keys],
                                           const float* values) {
#pragma unroll
  for (int score = 0; score < lane_keys; score += 2) {
    const float* own = values + key_of(score, key_lane()) * Pitch + 4 * row_lane();
#pragma unroll
    for (int column = 0; column < LaneColumns; column += 8) {
      const Four first = four_at(own + 4 * column);
      const Four second = four_at(own + 4 * column + Pitch);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        multiply_fragment(sums[0] + column + i, sums[1] + column + i, 4, weights[0] + score,
                          weights[1] + score, first.values[i], second.values[i]);
      }
    }
  }
}

#else

/// Both operands have zeros from `head_size` up to the next multiple of 16.
template <int Pitch>
__device__ __forceinline__ void add_scores(float (&scores)[2][lane_keys], const float* queries,
                                           const float* keys, int head_size) {
#pragma unroll 2
  for (int d = 0; d < head_size; d += 4) {
    const Four upper = four_at(queries + row_lane() * Pitch + d);
    const Four lower = four_at(queries + (row_lane() + 8) * Pitch + d);
#pragma unroll
    for (int score = 0; score < lane_keys; ++score) {
      const Four key = four_at(keys + key_of(score, key_lane()) * Pitch + d);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        scores[0][score] += upper.values[i] * key.values[i];
        scores[1][score] += lower.values[i] * key.values[i];
      }
    }
  }
}

/// The lanes of a row take turns to hand out their weights.
template <int Pitch, int LaneColumns>
__device__ __forceinline__ void add_values(float (&sums)[2][LaneColumns],
                                           const float (&weights)[2][lane_keys],
                                           const float* values) {
#pragma unroll 1
  for (int giver = 0; giver < 4; ++giver) {
#pragma unroll
    for (int score = 0; score < lane_keys; ++score) {
      const int source = giver * key_lane_step + row_lane();
      const float upper = __shfl_sync(whole_warp, weights[0][score], source);
      const float lower = __shfl_sync(whole_warp, weights[1][score], source);
      const float* own = values + key_of(score, giver) * Pitch + 8 * key_lane();
#pragma unroll
      for (int column = 0; column < LaneColumns; column += 4) {
        const Four value = four_at(own + column / 8 * 32 + column % 8);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          sums[0][column + i] += upper * value.values[i];
          sums[1][column + i] += lower * value.values[i];
        }
      }
    }
  }
}

#endif

}  // namespace tenon::cuda
