#pragma once

// The planner and the loader of flash_hopper.cu.

#include "cuda/attention/flash_hopper_steps.cuh"
#include "cuda/attention/mask_summary.cuh"

namespace tenon::cuda {

/// Starts loading a box into each slab, from `row` on.
template <int Rows, int Columns>
__device__ void start_load(SharedTile<Rows, Columns>& tile, int row, const TensorMap& map,
                           Corner corner, Barrier& done) {
#pragma unroll
  for (int slab = 0; slab < tile.slabs; ++slab) {
    tma::load_async(tile.address(slab, row), map,
                    {slab * slab_columns, corner.row, corner.head, corner.batch}, done);
  }
}

/// Later queries have more keys. The sections go through them downwards and upwards in turn, and
/// end with the lightest, so tiles that are dealt out at one time cost about the same.
__device__ inline Corner tile_at(const AttentionArguments& a, const HopperTiling& tiling,
                                 int index) {
  const int all_heads = a.batches * a.heads;
  const int section = index / (tiling.section_heads * tiling.query_tiles);
  const int first_head = section * tiling.section_heads;
  const int heads = min(tiling.section_heads, all_heads - first_head);
  const int within = index - first_head * tiling.query_tiles;
  const int head = first_head + within % heads;
  const bool goes_down = ((all_heads - 1) / tiling.section_heads - section) % 2 == 0;
  const int query_tile = goes_down ? tiling.query_tiles - 1 - within / heads : within / heads;
  return {head / a.heads, head % a.heads, query_tile * hopper_tile_queries};
}

/// Calls visit(round, corner) for this block's tiles. Dealing back and forth evens out what
/// differences there are.
template <typename Visitor>
__device__ __forceinline__ void for_own_tiles(const AttentionArguments& a,
                                              const HopperTiling& tiling, Visitor visit) {
  const int tiles = a.batches * a.heads * tiling.query_tiles;
  for (unsigned round = 0;; ++round) {
    const int place = round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    if (round * gridDim.x + place >= tiles) {
      return;
    }
    visit(round, tile_at(a, tiling, round * gridDim.x + place));
  }
}

class Planner {
 public:
  __device__ Planner(const AttentionArguments& a, const HopperTiling& tiling, Shared& shared)
      : a_(a), tiling_(tiling), shared_(shared) {}

  __device__ void run() {
    for_own_tiles(a_, tiling_, [&](unsigned round, Corner corner) { plan_tile(round, corner); });
    Step& last = open_step();
    if (lane() == 0) {
      last.flags = Step::stops;
      shared_.step_ring.fill(count_);
    }
  }

 private:
  __device__ void plan_tile(unsigned number, Corner corner) {
    if (lane() == 0) {
      auto& queries = shared_.queries[number % query_stages];
      start_load(queries, 0, tiling_.query, corner,
                 shared_.query_ring.reserve(number, sizeof queries));
    }
    const Sequence sequence = sequence_of(a_, corner.batch);
    const int past = a_.new_key.data == nullptr ? sequence.keys : sequence.first_position;
    Walk walk(a_, sequence, tile_of(corner), shared_.table);
    const MaskRanges ranges =
        MASKED ? ranges_of(tiling_.summaries, corner.batch, corner.row) : MaskRanges();
    walk.keep(ranges.needed);
    Chunk chunk = walk.next();
    bool cached_part_is_done = false;
    unsigned flags = Step::starts_tile;
    do {
      Step& step = open_step();
#pragma unroll
      for (int i = 0; i < step_chunks; ++i) {
        // Past the end of the walk, a piece lies before the tensor, and so loads zeros.
        Piece piece{0, -chunk_keys, {0, 0}, false};
        if (chunk.start >= 0) {
          const bool is_new = cached_part_is_done || chunk.start >= past;
          const Range keys = {is_new ? past : 0, is_new ? sequence.keys : past};
          piece = Piece{chunk.sightings, chunk.start, keys, is_new};
          const int place = chunk.start / chunk_keys;
          flags |=
              place < ranges.unmasked.begin || place >= ranges.unmasked.end ? Step::is_masked : 0;
          cached_part_is_done = !is_new && chunk.start + chunk_keys > past && past < sequence.keys;
          if (!cached_part_is_done) {
            chunk = walk.next();
          }
        }
        const int end = piece.start + chunk_keys;
        const int tensor_end = piece.is_new ? past + a_.queries : a_.keys;
        const unsigned hiding = __ballot_sync(whole_warp, !sees_whole(sequence, corner, piece));
        flags |= (hiding & 0xffff) != 0 ? Step::hides_keys << i : 0;
        flags |= hiding >> 16 != 0 ? Step::hides_keys << (step_chunks + i) : 0;
        flags |= piece.keys.end < min(end, tensor_end) ? Step::has_stray_values : 0;
        if (lane() == 0) {
          step.pieces[i] = piece;
        }
      }
      if (lane() == 0) {
        step.flags = number << Step::tile_shift | flags | (chunk.start < 0 ? Step::ends_tile : 0);
        step.corner = corner;
        step.sequence = sequence;
        shared_.step_ring.fill(count_);
      }
      __syncwarp();
      ++count_;
      flags = 0;
    } while (chunk.start >= 0);
  }

  /// Each lane answers for four of the tile's rows.
  __device__ bool sees_whole(const Sequence& sequence, Corner corner, const Piece& piece) const {
    const int first = corner.row + 4 * lane();
    const int last = min(first + 3, sequence.queries - 1);
    const auto sees_blocks = [&](int query) {
      const int kind = kind_of_row(a_, sequence, tile_of(corner), corner.head, query);
      return !is_sparse || (piece.sightings >> 4 * kind & 15) == 15;
    };
    return last < first ||
           (piece.start >= max(piece.keys.begin, visible_keys(a_, sequence, last).begin) &&
            piece.start + chunk_keys <=
                min(piece.keys.end, visible_keys(a_, sequence, first).end) &&
            sees_blocks(first) && sees_blocks(last));
  }

  __device__ Step& open_step() {
    shared_.step_ring.await_empty(count_);
    return shared_.steps[count_ % step_slots];
  }

  const AttentionArguments& a_;
  const HopperTiling& tiling_;
  Shared& shared_;
  /// The steps so far.
  unsigned count_ = 0;
};

/// One thread's work.
class Loader {
 public:
  __device__ Loader(const AttentionArguments& a, const HopperTiling& tiling, Shared& shared)
      : a_(a), tiling_(tiling), shared_(shared) {}

  __device__ void run() {
    for (unsigned number = 0;; ++number) {
      shared_.step_ring.await(number);
      const bool stops = (shared_.steps[number % step_slots].flags & Step::stops) != 0;
      if (stops) {
        shared_.key_ring.reserve(number, 0);
      } else {
        load(shared_.keys, shared_.key_ring, number, tiling_.key, tiling_.new_key);
      }
      if (number >= steps_in_use) {
        shared_.step_ring.release(number - steps_in_use);
      }
      // The consumers want a step's values only with the next step's keys.
      if (number > 0) {
        load(shared_.values, shared_.value_ring, number - 1, tiling_.value, tiling_.new_value);
      }
      if (stops) {
        return;
      }
    }
  }

 private:
  template <typename Buffer>
  __device__ void load(Buffer (&buffers)[key_stages], Ring<key_stages>& ring, unsigned number,
                       const TensorMap& cached, const TensorMap& fresh) {
    const Step& step = shared_.steps[number % step_slots];
    const int batch = step.corner.batch;
    const int key_head = step.corner.head / a_.group;
    Barrier& done = ring.reserve(number, sizeof(Buffer));
#pragma unroll
    for (int i = 0; i < step_chunks; ++i) {
      const Piece& piece = step.pieces[i];
      start_load(buffers[number % key_stages], i * chunk_keys, piece.is_new ? fresh : cached,
                 {batch, key_head, piece.start - piece.keys.begin}, done);
    }
  }

  const AttentionArguments& a_;
  const HopperTiling& tiling_;
  Shared& shared_;
};

}  // namespace tenon::cuda
