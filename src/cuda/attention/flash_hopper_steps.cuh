#pragma once

// What the warps of flash_hopper.cu pass to each other, in shared memory.

#include "cuda/attention/kv_walk.cuh"
#include "cuda/tiles/tma.cuh"
#include "cuda/tiles/wgmma.cuh"

namespace tenon::cuda {

/// Where a box starts in a tensor of [batch, head, row, column].
struct Corner {
  int batch;
  int head;
  int row;
};

/// Wide heads leave less room, in registers and in shared memory.
constexpr bool is_wide = head_size > 128 || value_head_size > 128;
constexpr int step_chunks = is_wide ? 1 : 2;
constexpr int step_keys = step_chunks * chunk_keys;
constexpr unsigned query_stages = is_wide ? 1 : 2;
constexpr unsigned key_stages = 2;
constexpr unsigned step_slots = 16;
/// Once a step's keys have room, the consumers no longer read the step this many before it.
constexpr unsigned steps_in_use = key_stages + 2;
constexpr int consumer_warps = 8;
constexpr int consumer_rows = 64;

/// What one load brings of a chunk. A chunk that is partly cached and partly new takes two.
struct Piece {
  Sightings sightings;
  int start;
  /// The keys that count.
  Range keys;
  bool is_new;
};

struct Step {
  enum Flag : unsigned {
    starts_tile = 1,
    ends_tile = 2,
    /// It loads values that do not count. They may be NaN, so a weight of 0 is not enough.
    has_stray_values = 4,
    stops = 8,
    /// A bit for each consumer and piece, from this one on: some row does not see some key.
    hides_keys = 16,
    /// The mask, if there is one, may add something.
    is_masked = 256,
  };
  /// Above the flags stands the tile's number, of which only the lowest bits matter.
  static constexpr int tile_shift = 9;

  Piece pieces[step_chunks];
  unsigned flags;
  Corner corner;
  Sequence sequence;
};

struct Shared {
  SharedTile<hopper_tile_queries, head_size> queries[query_stages];
  SharedTile<step_keys, head_size> keys[key_stages];
  SharedTile<step_keys, value_head_size> values[key_stages];
  SharedTile<warp_rows, 2 * slab_columns> results[consumer_warps];
  Sightings table[page_chunks];
  Step steps[step_slots];
  /// For each consumer warp: bit i is set if a tile whose number is i modulo 32 may be spoiled.
  unsigned spoiled[consumer_warps];
  Ring<step_slots> step_ring;
  Ring<query_stages> query_ring;
  Ring<key_stages> key_ring;
  Ring<key_stages> value_ring;
};
static_assert(sizeof(Shared) <= hopper_shared_bytes);

__device__ inline Tile tile_of(Corner corner) {
  return {corner.batch, corner.head, 1, corner.row, hopper_tile_queries};
}

}  // namespace tenon::cuda
