// Compact and Suppress.

#include "cuda/indexing/selection_parameters.h"
#include "cuda/tiles/block_prefix.cuh"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// A block lists its places in shared memory first, so that its stores are contiguous.
extern "C" __global__ void compact(const __grid_constant__ CompactArguments a) {
  constexpr int block_size = block_threads * compacted_bytes;
  __shared__ uint16 places[block_size];
  pdl_wait_then_launch();
  for (Index block = blockIdx.x; block < a.blocks; block += gridDim.x) {
    const int own = threadIdx.x * compacted_bytes;
    const auto flags =
        load_lanes<compacted_bytes>(static_cast<const uint8*>(a.mask) + block * block_size + own);
    const Index start = block == 0 ? 0 : a.ends[block - 1];
    const int count = a.ends[block] - start;
    int found = 0;
    for (const uint8 flag : flags.at) {
      found += flag != 0 ? 1 : 0;
    }
    int next = block_prefix(found);
#pragma unroll
    for (int i = 0; i < compacted_bytes; ++i) {
      if (flags.at[i] != 0) {
        places[next++] = own + i;
      }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += block_threads) {
      Index position = block * block_size + places[i];
      for (int axis = a.extents.rank - 1; axis > 0; --axis) {
        const Index outer = divided(a.extents, position, axis);
        a.output[axis * a.count + start + i] = position - outer * a.extents.sizes[axis];
        position = outer;
      }
      a.output[start + i] = position;
    }
    __syncthreads();
  }
}

/// Its arithmetic rounds at every step, and meets NaN as the host's does, so both keep the same
/// boxes.
struct alignas(16) Box {
  float low[2];
  float high[2];

  __device__ static float least(float x, float y) { return y < x ? y : x; }
  __device__ static float most(float x, float y) { return x < y ? y : x; }

  __device__ static Box read(const float* numbers, bool is_centered) {
    Box box;
    for (int axis = 0; axis < 2; ++axis) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      box.low[axis] = is_centered ? first - second / 2 : least(first, second);
      box.high[axis] = is_centered ? first + second / 2 : most(first, second);
    }
    return box;
  }

  __device__ float area() const { return __fmul_rn(high[0] - low[0], high[1] - low[1]); }

  __device__ bool overlaps(const Box& other, float threshold) const {
    const float down = least(high[0], other.high[0]) - most(low[0], other.low[0]);
    const float across = least(high[1], other.high[1]) - most(low[1], other.low[1]);
    const float shared = __fmul_rn(down, across);
    return down > 0 && across > 0 && shared / (area() + other.area() - shared) > threshold;
  }
};

/// A block takes a list, a box to a thread at a time. Each is first held against those that are
/// kept already, and then against the better ones of its round. One thread reads the round's
/// outcome off those bits.
class Suppressor {
 public:
  __device__ Suppressor(const SuppressArguments& a, Index list)
      : a_(a), list_(list), kept_(static_cast<Box*>(a.kept) + list * a.most) {}

  __device__ void run() {
    bool goes_on = a_.most > 0;
    for (Index first = 0; first < a_.count; first += block_threads) {
      const Index rank = first + threadIdx.x;
      bool is_kept = false;
      if (goes_on) {
        Box box{};
        const bool is_candidate = rank < a_.count && read_candidate(rank, box);
        is_kept = settle_round(box, is_candidate && !meets_kept(box));
        goes_on = __syncthreads_or(!is_candidate) == 0 && kept_count_ < a_.most;
      }
      if (rank < a_.count) {
        a_.output[list_ * a_.count + rank] = is_kept;
      }
    }
  }

 private:
  __device__ bool read_candidate(Index rank, Box& box) const {
    const Index index = a_.order[list_ * a_.count + rank];
    const float score = a_.scores[list_ * a_.count + index];
    box = Box::read(a_.boxes + 4 * (list_ / a_.classes * a_.count + index), a_.is_centered);
    return a_.has_least_score ? score > a_.least_score : score == score;
  }

  __device__ bool meets_kept(const Box& box) const {
    constexpr int batch = 8;
    bool meets = false;
    for (Index first = 0; first < kept_count_ && !meets; first += batch) {
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        meets |= box.overlaps(kept_[min(first + i, kept_count_ - 1)], a_.overlap);
      }
    }
    return meets;
  }

  __device__ bool settle_round(const Box& box, bool is_alive) {
    __shared__ Box boxes[block_threads];
    __shared__ unsigned alive[block_warps];
    __shared__ unsigned chosen[block_warps];
    __shared__ unsigned rivals[block_threads][block_warps];
    const int warp = threadIdx.x / warp_threads;
    boxes[threadIdx.x] = box;
    alive[warp] = __ballot_sync(whole_warp, is_alive);
    __syncthreads();
    for (int word = 0; is_alive && word <= warp; ++word) {
      unsigned bits = 0;
      for (unsigned left = alive[word]; left != 0; left &= left - 1) {
        const int bit = __ffs(left) - 1;
        bits |= box.overlaps(boxes[word * warp_threads + bit], a_.overlap) ? 1U << bit : 0;
      }
      rivals[threadIdx.x][word] = bits;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      choose(alive, rivals, chosen);
    }
    __syncthreads();
    Index place = kept_count_ + __popc(chosen[warp] & ((1U << lane()) - 1));
    for (int word = 0; word < block_warps; ++word) {
      place += word < warp ? __popc(chosen[word]) : 0;
      kept_count_ += __popc(chosen[word]);
    }
    const bool is_kept = (chosen[warp] >> lane() & 1) != 0 && place < a_.most;
    if (is_kept) {
      kept_[place] = box;
    }
    return is_kept;
  }

  __device__ static void choose(const unsigned* alive, const unsigned (*rivals)[block_warps],
                                unsigned* chosen) {
    unsigned words[block_warps] = {};
#pragma unroll
    for (int word = 0; word < block_warps; ++word) {
      for (unsigned left = alive[word]; left != 0; left &= left - 1) {
        const int bit = __ffs(left) - 1;
        unsigned winners = 0;
#pragma unroll
        for (int earlier = 0; earlier <= word; ++earlier) {
          winners |= rivals[word * warp_threads + bit][earlier] & words[earlier];
        }
        words[word] |= winners == 0 ? 1U << bit : 0;
      }
      chosen[word] = words[word];
    }
  }

  const SuppressArguments& a_;
  Index list_;
  Box* kept_;
  Index kept_count_ = 0;
};

extern "C" __global__ void suppress(const __grid_constant__ SuppressArguments a) {
  pdl_wait_then_launch();
  for (Index list = blockIdx.x; list < a.lists; list += gridDim.x) {
    Suppressor(a, list).run();
  }
}

}  // namespace tenon::cuda
