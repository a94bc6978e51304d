// Flash attention for prefill on Hopper. One block stays on each multiprocessor, and takes tiles of
// 128 queries of one head.
//
// A planner warp walks the tiles' keys well ahead, and describes each step in shared memory. A
// loader warp brings the steps in with TMA, and two more append to the KV cache meanwhile.
// Two consumer warpgroups have 64 rows each, and take turns at the tensor cores, so that one's
// softmax hides behind the other's matmuls. To them all the tiles are one stream of steps: the
// last values of a tile are multiplied together with the first keys of the next.

#include "cuda/attention/flash_hopper_producers.cuh"
#include "cuda/attention/online_softmax.cuh"

namespace tenon::cuda {

constexpr int sum_columns = wgmma_columns(value_head_size);

// Named barriers, one of each for each consumer.
constexpr int turn_barrier = 1;
constexpr int clearing_barrier = 3;

class Consumer {
 public:
  __device__ Consumer(const AttentionArguments& a, const HopperTiling& tiling, Shared& shared,
                      int index)
      : a_(a), tiling_(tiling), shared_(shared), index_(index) {}

  __device__ __forceinline__ void run() {
    spoiled() = 0;
    if (index_ == 1) {
      pass_turn();
    }
    unsigned earlier_flags = await_step(0);
    take_turn();
    start_scores(0, earlier_flags);
    pass_turn();
    wgmma_wait<0>(scores_);
    weigh(0, earlier_flags);
    narrow(scores_, weights_);

    unsigned number = 1;
    for (unsigned flags = await_step(1); (flags & Step::stops) == 0; ++number) {
      clear_stray_values(number - 1, earlier_flags);
      take_turn();
      start_scores(number, flags);
      start_sums(number - 1, earlier_flags);
      pass_turn();

      wgmma_wait<1>(scores_);
      const RunningSoftmax earlier = softmax_;
      weigh(number, flags);
      // This wait has a loop, which also keeps the assembler from hoisting the next one over the
      // softmax.
      pin(scores_);
      earlier_flags = flags;
      flags = await_step(number + 1);
      wgmma_wait<0>(sums_);
      shared_.value_ring.release(number - 1);
      if ((earlier_flags & Step::starts_tile) != 0) {
        write_results(number - 1, earlier);
      } else {
        softmax_.rescale_sums(sums_);
      }
      narrow(scores_, weights_);
    }

    clear_stray_values(number - 1, earlier_flags);
    take_turn();
    start_sums(number - 1, earlier_flags);
    pass_turn();
    wgmma_wait<0>(sums_);
    write_results(number - 1, softmax_);
    tma::store_read_wait();
    if constexpr (may_repeat_rows) {
      repeat_spoiled_tiles();
    }
  }

 private:
  __device__ void take_turn() const {
    {
      barrier_sync(turn_barrier + index_, 2 * warpgroup_threads);
    }
  }
  __device__ void pass_turn() const {
    {
      barrier_arrive(turn_barrier + 1 - index_, 2 * warpgroup_threads);
    }
  }

  /// The warp's first row in the tile.
  __device__ int first_row() const {
    return (threadIdx.x - warpgroup_threads) / warp_threads * warp_rows;
  }

  __device__ unsigned& spoiled() const { return shared_.spoiled[first_row() / warp_rows]; }

  /// It comes after all the tiles, where it takes no registers from the matmuls.
  __device__ __forceinline__ void repeat_spoiled_tiles() const {
    __syncwarp();
    if (spoiled() == 0) {
      return;
    }
    tma::store_wait();
    __syncwarp();
    for_own_tiles(a_, tiling_, [&](unsigned round, Corner corner) {
      const int first = corner.row + first_row();
      const int end = (spoiled() >> round % 32 & 1) != 0 ? min(first + warp_rows, a_.queries) : 0;
#pragma unroll 1
      for (int query = first; query < end; ++query) {
        repeat_row(a_, corner.batch, corner.head, query);
      }
    });
  }

  /// Waits for a step's keys, and its queries if they are new. Returns its flags.
  __device__ unsigned await_step(unsigned number) {
    shared_.key_ring.await(number);
    const unsigned flags = shared_.steps[number % step_slots].flags;
    if ((flags & Step::starts_tile) != 0) {
      shared_.query_ring.await(flags >> Step::tile_shift);
    }
    return flags;
  }

  __device__ __forceinline__ void start_scores(unsigned number, unsigned flags) {
    start_gemm<Element>(scores_, shared_.queries[(flags >> Step::tile_shift) % query_stages],
                        index_ * consumer_rows, shared_.keys[number % key_stages]);
  }

  __device__ __forceinline__ void start_sums(unsigned number, unsigned flags) {
    shared_.value_ring.await(number);
    start_gemm(sums_, weights_, shared_.values[number % key_stages],
               (flags & Step::starts_tile) == 0);
  }

  /// Each consumer writes the same zeros, so neither waits for the other.
  __device__ void clear_stray_values(unsigned number, unsigned flags) {
    if ((flags & Step::has_stray_values) == 0) {
      return;
    }
    auto& values = shared_.values[number % key_stages];
    shared_.value_ring.await(number);
    for (int i = 0; i < step_chunks; ++i) {
      const Piece& piece = shared_.steps[number % step_slots].pieces[i];
      const int first = i * chunk_keys + min(piece.keys.end - piece.start, chunk_keys);
#pragma unroll 1
      for (int byte = first * slab_row_bytes + threadIdx.x % warpgroup_threads * 16;
           byte < (i + 1) * chunk_keys * slab_row_bytes; byte += warpgroup_threads * 16) {
        for (int slab = 0; slab < values.slabs; ++slab) {
          *reinterpret_cast<uint4*>(values.bytes[slab] + byte) = {};
        }
      }
    }
    tma::fence();
    barrier_sync(clearing_barrier + index_, warpgroup_threads);
  }

  __device__ bool lies_inside_mask(const Step& step) const {
    bool is_inside = a_.mask_is_paired;
#pragma unroll
    for (const Piece& piece : step.pieces) {
      is_inside &= piece.start >= 0 && piece.start + chunk_keys <= a_.keys;
    }
    return is_inside;
  }

  /// For such a step. No branch parts its loads, so they are in flight at once.
  __device__ __forceinline__ void scale_and_add_mask(const Step& step, float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = min(step.corner.row + first_row() + fragment_row(half), a_.queries - 1);
      const Element* row = row_of(a_.mask, step.corner.batch, step.corner.head, query);
#pragma unroll
      for (int i = 0; i < step_chunks; ++i) {
        add_mask_pairs<chunk_keys>(scores_.values + i * chunk_keys / 2 + 2 * half,
                                   row + step.pieces[i].start + first_column(), scale);
      }
    }
  }

  /// Bit i of `hiding` says whether some of piece i is hidden.
  template <int Number>
  __device__ __forceinline__ void mask_pieces(const Step& step, unsigned hiding,
                                              bool has_added_mask) {
    const Piece& piece = step.pieces[Number];
    const auto query_of = [&](int half) {
      return step.corner.row + first_row() + fragment_row(half);
    };
    if (has_mask && !has_added_mask && piece.start >= 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Element* row = row_of(a_.mask, step.corner.batch, step.corner.head,
                                    min(query_of(half), a_.queries - 1));
        add_mask<Number * chunk_keys, chunk_keys>(a_, scores_, half, row, piece.start);
      }
    }
    if ((hiding >> Number & 1) != 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Range visible = visible_keys(a_, step.sequence, query_of(half));
        const int kind =
            kind_of_row(a_, step.sequence, tile_of(step.corner), step.corner.head, query_of(half));
        hide_keys<Number * chunk_keys, chunk_keys>(
            scores_, half, piece.start,
            {max(visible.begin, piece.keys.begin), min(visible.end, piece.keys.end)},
            is_sparse ? piece.sightings >> 4 * kind : ~0U);
      }
    }
    if constexpr (Number + 1 < step_chunks) {
      mask_pieces<Number + 1>(step, hiding, has_added_mask);
    }
  }

  /// Frees what the step's scores came from, and turns them into weights.
  __device__ __forceinline__ void weigh(unsigned number, unsigned flags) {
    shared_.key_ring.release(number);
    if ((flags & Step::ends_tile) != 0) {
      shared_.query_ring.release(flags >> Step::tile_shift);
    }
    if ((flags & Step::starts_tile) != 0) {
      softmax_ = {};
    }
    const Step& step = shared_.steps[number % step_slots];
    const bool is_masked = has_mask && (flags & Step::is_masked) != 0;
    const bool is_whole = is_masked && lies_inside_mask(step);
    const bool scales_with_mask = is_whole && a_.softcap == 0;
    if (!scales_with_mask) {
      scale_and_cap(a_, scores_);
    }
    if (is_whole) {
      scale_and_add_mask(step, scales_with_mask ? a_.scale : 1);
    }
    const unsigned hiding = (flags / Step::hides_keys >> index_ * step_chunks) % (1 << step_chunks);
    if (is_masked != is_whole || hiding != 0) {
      mask_pieces<0>(step, hiding, is_masked == is_whole);
    }
    softmax_.weigh<true>(a_, scores_);
  }

  /// Each warp stores its own rows of the tile that a step ended, two slabs at a time.
  __device__ __forceinline__ void write_results(unsigned number, const RunningSoftmax& softmax) {
    const Step& step = shared_.steps[number % step_slots];
    const Corner corner = {step.corner.batch, step.corner.head, step.corner.row + first_row()};
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowWeight weight = softmax.whole_row(half);
      const float factor = final_factor(a_, corner.head, weight);
      factors[half] = corner.row + fragment_row(half) < step.sequence.queries ? factor : 0;
      if constexpr (may_repeat_rows) {
        float all = 0;
#pragma unroll
        for (int i = 0; i < value_head_size / 4; ++i) {
          all += sums_.values[i / 2 * 4 + 2 * half + i % 2];
        }
        if (may_be_spoiled(a_, weight.total, all)) {
          atomicOr(&spoiled(), 1U << (step.flags >> Step::tile_shift) % 32);
        }
      }
    }
    const auto& staging = shared_.results[first_row() / warp_rows];
    constexpr int staged_columns = 2 * slab_columns;
#pragma unroll
    for (int first = 0; first < value_head_size; first += staged_columns) {
      tma::store_read_wait();
      __syncwarp();
#pragma unroll
      for (int column = 0; column < staged_columns && first + column < value_head_size;
           column += 16) {
        const float* sums = sums_.values + (first + column) / 2;
        unsigned words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float factor = factors[i % 2];
          words[i] =
              factor == 0 ? 0 : pack<Element>(sums[2 * i] * factor, sums[2 * i + 1] * factor);
        }
        write_fragment(staging.address(column / slab_columns), column % slab_columns, words);
      }
      tma::fence();
      __syncwarp();
      if (lane() == 0) {
#pragma unroll
        for (int slab = 0; slab < 2 && first + slab * slab_columns < value_head_size; ++slab) {
          tma::store_async(staging.address(slab), tiling_.output,
                           {first + slab * slab_columns, corner.row, corner.head, corner.batch});
        }
      }
    }
  }

  const AttentionArguments& a_;
  const HopperTiling& tiling_;
  Shared& shared_;
  int index_;
  Sums<step_keys> scores_;
  Operand<Element, step_keys> weights_;
  /// If it starts unset, NVRTC 12.1 to 12.8 waits for each wgmma in turn.
  Sums<sum_columns> sums_ = {};
  RunningSoftmax softmax_;
};

extern "C" __global__ void __launch_bounds__(hopper_threads, 1)
    attend(const __grid_constant__ AttentionArguments a,
           const __grid_constant__ HopperTiling tiling) {
  extern __shared__ __align__(1024) unsigned char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // By way of a shuffle, so that the compiler knows that the whole warp agrees.
  const int warp = __shfl_sync(whole_warp, threadIdx.x / warp_threads, 0);
  if (warp == 0) {
    shared.step_ring.initialize(1);
    shared.query_ring.initialize(consumer_warps);
    shared.key_ring.initialize(consumer_warps);
    shared.value_ring.initialize(consumer_warps);
    tma::fence();
  } else if (threadIdx.x == warp_threads) {
    tma::prefetch(tiling.query);
    tma::prefetch(a.new_key.data == nullptr ? tiling.key : tiling.new_key);
    tma::prefetch(a.new_key.data == nullptr ? tiling.value : tiling.new_value);
    tma::prefetch(tiling.output);
  }
  __syncthreads();
  pdl_wait_then_launch();

  constexpr int group_warps = warpgroup_threads / warp_threads;
  if (warp < group_warps) {
    set_register_count<72, false>();
    if (warp == 0) {
      Planner(a, tiling, shared).run();
    } else if (warp > 1) {
      append_to_cache(a, (warp - 2) * gridDim.x + blockIdx.x, (group_warps - 2) * gridDim.x);
    } else if (lane() == 0) {
      Loader(a, tiling, shared).run();
    }
  } else {
    set_register_count<216, true>();
    Consumer(a, tiling, shared, warp / group_warps - 1).run();
  }
}

}  // namespace tenon::cuda
