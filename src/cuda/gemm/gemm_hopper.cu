// Matmuls and convolutions by constant weights on Hopper, with their epilogue.
//
// After the main loop of hopper_pipeline.cuh, each warp finishes its own 16 rows: it loads their
// residual, works on it in place and stores it.
//
// When tiles are few, a cluster of blocks splits one tile's K (split-K). Each 16 rows then belong
// to one of the blocks, to which the others send their sums. It adds them in a fixed order.

#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/hopper_pipeline.cuh"

namespace tenon::cuda {

constexpr int result_slabs = tile_columns / step_elements;
constexpr int result_slab_bytes = warp_rows * slab_row_bytes;
constexpr bool can_split = tile_rows == split_tile_side && tile_columns == split_tile_side;

/// The stages follow it, and then the slots for the sums of the cluster's other blocks.
struct alignas(1024) Shared {
  /// Each warp's residual, which becomes its results.
  unsigned char results[consumer_warps][result_slabs][result_slab_bytes];
  Element bias[consumer_warps][tile_columns];
  Stages stages;
  Barrier has_addends[consumer_warps];
  Barrier has_sums[consumer_warps];
};
static_assert(sizeof(Shared) - hopper_fixed_bytes(tile_rows, tile_columns, sizeof(Element)) < 1024);

class Consumer {
 public:
  __device__ Consumer(const HopperTiles& a, const HopperResults& results, Shared& shared, int warp)
      : a_(a),
        results_(results),
        shared_(shared),
        share_(a),
        warp_(warp),
        multiplier_(a, shared, warp) {}

  __device__ __forceinline__ void run() {
    for (int column = lane(); results_.epilogue.bias == nullptr && column < tile_columns;
         column += warp_threads) {
      shared_.bias[warp_][column] = {};
    }
    const bool is_split = can_split && a_.splits.value > 1;
    if (is_split) {
      // Past this, every block's barriers are ready to be sent to.
      cluster_arrive();
      cluster_wait();
    }
    pdl_wait_then_launch();
    for (int tile = share_.first_tile; tile < share_.tiles; tile += share_.tile_stride) {
      TileCorner corner = corner_of(a_, tile);
      corner.row += warp_ * warp_rows;
      const bool has_rows = corner.row < a_.shape.rows;
      const bool finishes = has_rows && warp_ % a_.splits == share_.split;
      multiply(corner, finishes);
      if (is_split && finishes) {
        receive_sums();
      } else if (is_split && has_rows) {
        send_sums();
      }
      if (finishes) {
        shared_.has_addends[warp_].await(finished_tiles_++);
        if (results_.epilogue.residual != nullptr) {
          finish<true>(corner);
        } else {
          finish<false>(corner);
        }
      }
    }
    tma::store_read_wait();
  }

 private:
  __device__ __forceinline__ void multiply(TileCorner corner, bool finishes) {
    // The addends go where the last tile's results still lie, so those get time to leave.
    const int addend_step =
        finished_tiles_ == 0 ? 0 : max(min(3, share_.steps - 1), share_.steps - 4);
    multiplier_.run(sums_, share_.steps, [&](int step) {
      if (finishes && step == addend_step) {
        start_addends(corner);
      }
    });
  }

  __device__ int slabs_inside(TileCorner corner) const {
    return min(result_slabs,
               (a_.shape.columns - corner.column + step_elements - 1) / step_elements);
  }

  __device__ void start_addends(TileCorner corner) const {
    if (lane() == 0) {
      tma::store_read_wait();
      Barrier& done = shared_.has_addends[warp_];
      const int columns = min(tile_columns, a_.shape.columns - corner.column);
      const int bias_bytes = results_.epilogue.bias == nullptr ? 0 : columns * sizeof(Element);
      const int slabs = results_.epilogue.residual == nullptr ? 0 : slabs_inside(corner);
      done.arrive_expecting(bias_bytes + slabs * result_slab_bytes);
      if (bias_bytes > 0) {
        tma::load_async(shared_address(shared_.bias[warp_]),
                        static_cast<const Element*>(results_.epilogue.bias) + corner.column,
                        bias_bytes, done);
      }
#pragma unroll 1
      for (int slab = 0; slab < slabs; ++slab) {
        tma::load_async(shared_address(shared_.results[warp_][slab]), results_.residual,
                        {corner.column + slab * step_elements, corner.row}, done);
      }
    }
    __syncwarp();
  }

  /// Where this thread's first four sums go, in the block that finishes its rows.
  __device__ unsigned slot(int number) const {
    const int place = warp_ / a_.splits * (a_.splits.value - 1) + number;
    return stage_address(a_, shared_, a_.stages) + place * exchanged_bytes +
           lane() * sizeof(float4);
  }

  __device__ __forceinline__ void send_sums() const {
    const int owner = warp_ % a_.splits;
    const unsigned target = in_block(slot(share_.split - (share_.split > owner ? 1 : 0)), owner);
    const unsigned done = in_block(shared_address(&shared_.has_sums[warp_]), owner);
#pragma unroll
    for (int i = 0; i < tile_columns / 2; i += 4) {
      store_in_cluster(target + i * warp_threads * 4, sums_.values + i, done);
    }
  }

  __device__ __forceinline__ void receive_sums() {
    if (lane() == 0) {
      shared_.has_sums[warp_].arrive_expecting((a_.splits.value - 1) * exchanged_bytes);
    }
    shared_.has_sums[warp_].await(0);
#pragma unroll 1
    for (int number = 0; number < a_.splits.value - 1; ++number) {
      const auto* sent = static_cast<const float4*>(__cvta_shared_to_generic(slot(number)));
#pragma unroll
      for (int i = 0; i < tile_columns / 8; ++i) {
        const float4 quad = sent[i * warp_threads];
        sums_.values[4 * i] += quad.x;
        sums_.values[4 * i + 1] += quad.y;
        sums_.values[4 * i + 2] += quad.z;
        sums_.values[4 * i + 3] += quad.w;
      }
    }
  }

  template <bool HasResidual>
  __device__ __forceinline__ void finish(TileCorner corner) {
    constexpr int groups = step_elements / 8;
    constexpr int batch = 4;
    const int slabs = slabs_inside(corner);
#pragma unroll
    for (int slab = 0; slab < result_slabs; ++slab) {
      unsigned char* results = shared_.results[warp_][slab];
      const auto pair_at = [&](int item) -> Pair& {
        const int byte = (item / 2 * 8 + first_column()) * sizeof(Element);
        const int row = fragment_row(item % 2);
        return *reinterpret_cast<Pair*>(results + row * slab_row_bytes + (byte ^ row % 8 * 16));
      };
#pragma unroll
      for (int first = 0; first < 2 * groups; first += batch) {
        // A batch's loads come before its stores, which the compiler could not tell them from.
        Pair pairs[batch];
#pragma unroll
        for (int upper = first; upper < first + batch; upper += 2) {
          const int column = slab * step_elements + upper / 2 * 8 + first_column();
          const Pair bias = *reinterpret_cast<const Pair*>(&shared_.bias[warp_][column]);
          Finisher<2> finisher(results_.epilogue, corner.column + column, a_.shape.columns - 1);
#pragma unroll
          for (int item = upper; item < upper + 2; ++item) {
            const float* own = sums_.values + 4 * slab * groups + 2 * item;
            float sums[2] = {own[0] + widen(bias.first), own[1] + widen(bias.second)};
            const Pair residual = HasResidual ? pair_at(item) : Pair();
            const Element residuals[2] = {residual.first, residual.second};
            finisher.template finish<HasResidual>(sums, residuals);
            pairs[item - first] = make_pair(sums[0], sums[1]);
          }
        }
#pragma unroll
        for (int item = first; item < first + batch; ++item) {
          pair_at(item) = pairs[item - first];
        }
      }
      tma::fence();
      __syncwarp();
      if (lane() == 0 && slab < slabs) {
        tma::store_async(shared_address(results), results_.output,
                         {corner.column + slab * step_elements, corner.row});
      }
    }
  }

  const HopperTiles& a_;
  const HopperResults& results_;
  Shared& shared_;
  Share share_;
  int warp_;
  Multiplier<Shared> multiplier_;
  unsigned finished_tiles_ = 0;
  /// If it starts unset, NVRTC 12.1 to 12.8 waits for each wgmma in turn.
  Sums<tile_columns> sums_ = {};
};

extern "C" __global__ void __launch_bounds__(consumer_threads + loader_threads, RESIDENT)
    multiply_tiles(const __grid_constant__ HopperTiles a,
                   const __grid_constant__ HopperResults results) {
  const auto initialize = [](Shared& shared) {
    if (lane() < consumer_warps) {
      shared.has_addends[lane()].initialize(1);
      shared.has_sums[lane()].initialize(1);
    }
  };
  const auto prefetch = [&] {
    tma::prefetch(results.output);
    if (results.epilogue.residual != nullptr) {
      tma::prefetch(results.residual);
    }
  };
  run_pipeline<Shared, can_split>(a, initialize, prefetch, [&](Shared& shared, int warp) {
    Consumer(a, results, shared, warp).run();
  });
}

}  // namespace tenon::cuda
