#pragma once

// One design serves dense, windowed and sparse attention: a tile of queries walks a list of chunks
// of keys. A dense or windowed list is a range. A sparse one is the union of what the tile's rows
// see, and each chunk comes with bits that say who sees which part of it.
//
// The module defines HEAD_SIZE, VALUE_HEAD_SIZE and SPARSE. Everything here is done by one whole
// warp.

#include "cuda/attention/row_lengths.cuh"
#include "cuda/tiles/copies.cuh"

namespace tenon::cuda {

constexpr int head_size = HEAD_SIZE;
constexpr int value_head_size = VALUE_HEAD_SIZE;
constexpr bool is_sparse = SPARSE;
/// The elements in 16 bytes, which is what one thread copies at a time.
constexpr int piece_elements = 8;

/// Some queries of some heads that share a key head.
struct Tile {
  int batch;
  int first_head;
  Divisor heads;
  int first_query;
  /// Padding and what lies beyond the last query are counted.
  int queries;
};

/// Four bits, one for each 16 keys of a chunk, for each of up to 16 kinds of row. Rows are of one
/// kind if they have the same head and lie in the same sparse block.
using Sightings = unsigned long long;

__device__ inline int kind_of_row(const AttentionArguments& a, const Sequence& sequence,
                                  const Tile& tile, int head, int query) {
  const int first_block = (sequence.first_position + tile.first_query) >> a.block_shift;
  const int block = (sequence.first_position + query) >> a.block_shift;
  return head - tile.first_head + tile.heads.value * (block - first_block);
}

/// Draws the start of the tile's lists into the cache, while its length is still on the way.
__device__ inline void prefetch_lists(const AttentionArguments& a, const Tile& tile) {
  if (is_sparse && lane() < tile.heads.value && a.entries > 0) {
    const int layout = (tile.first_head + lane()) % a.layouts;
    prefetch_to_l1(a.block_rows + layout * (a.blocks + 1));
    prefetch_to_l1(a.block_columns + layout * a.entries);
  }
}

struct Chunk {
  /// Its first key, or -1 at the end of the walk.
  int start;
  Sightings sightings;
};

class Walk {
 public:
  /// `table` is shared memory for page_chunks, which only a sparse walk uses.
  __device__ Walk(const AttentionArguments& a, const Sequence& sequence, const Tile& tile,
                  Sightings* table)
      : a_(a), table_(table), first_head_(tile.first_head), heads_(tile.heads) {
    const int last_query = min(tile.first_query + tile.queries, sequence.queries) - 1;
    const int begin = visible_keys(a, sequence, tile.first_query).begin;
    const int end = visible_keys(a, sequence, last_query).end;
    if (last_query >= tile.first_query && end > begin) {
      next_ = begin / chunk_keys;
      end_ = (end + chunk_keys - 1) / chunk_keys;
      first_block_ = (sequence.first_position + tile.first_query) >> a.block_shift;
      kinds_ = heads_.value + kind_of_row(a, sequence, tile, first_head_, last_query);
    }
  }

  /// Before the first chunk: how many a dense walk would have.
  __device__ int span() const { return end_ - next_; }
  __device__ int kinds() const { return kinds_; }

  /// Before the first chunk: leaves out all but these.
  __device__ void keep(Range chunks) {
    next_ = max(next_, chunks.begin);
    end_ = min(end_, chunks.end);
  }

  /// Keeps every `splits`-th chunk, from number `split` on.
  __device__ void share(int split, int splits) {
    splits_ = splits;
    skipped_ = split;
  }

  /// Without `Filters`, it visits every chunk and gives no sightings.
  template <bool Filters = is_sparse>
  __device__ Chunk next() {
    if (!Filters) {
      const int chunk = next_ + skipped_;
      next_ += splits_;
      return {chunk < end_ ? chunk * chunk_keys : -1, ~Sightings{0}};
    }
    while (found_ == 0) {
      if (next_ >= end_) {
        return {-1, 0};
      }
      find_chunks();
    }
    const int start = (next_ - warp_threads + __ffs(found_) - 1) * chunk_keys;
    found_ &= found_ - 1;
    return {start, table_[start / chunk_keys % page_chunks]};
  }

  /// Turns the rows' lists, which may be in any order, into the table for one page of chunks.
  __device__ void read_page(int page) {
    __syncwarp();
    for (int chunk = lane(); chunk < page_chunks; chunk += warp_threads) {
      table_[chunk] = 0;
    }
    __syncwarp();
    // The lanes are dealt out among the kinds.
    const int kind_bits = 32 - __clz(max(kinds_, 1) - 1);
    const int kind = lane() & ((1 << kind_bits) - 1);
    const int stride = warp_threads >> kind_bits;
    const Range entries = kind < kinds_
                              ? listed_entries(a_, (first_head_ + kind % heads_) % a_.layouts,
                                               first_block_ + kind / heads_)
                              : Range{};
    constexpr int in_flight = 4;
    for (int entry = entries.begin + (lane() >> kind_bits); entry < entries.end;
         entry += in_flight * stride) {
      int columns[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        columns[i] = __ldg(a_.block_columns + min(entry + i * stride, entries.end - 1));
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (entry + i * stride < entries.end && is_block(a_, columns[i])) {
          mark(kind, (columns[i] << a_.block_shift) - page * page_chunks * chunk_keys);
        }
      }
    }
    __syncwarp();
    page_ = page;
  }

 private:
  /// Notes that a kind of row sees the block that starts `key` keys into the page.
  __device__ void mark(int kind, int key) {
    if (key < 0 || key >= page_chunks * chunk_keys) {
      return;
    }
    const int block_keys = 1 << a_.block_shift;
    const unsigned parts = (1 << min(block_keys, chunk_keys) / 16) - 1;
    const unsigned bits = parts << (key % chunk_keys / 16 + kind % 8 * 4);
    unsigned* word = reinterpret_cast<unsigned*>(table_ + key / chunk_keys) + kind / 8;
    atomicOr(word, bits);
    if (block_keys > chunk_keys) {
      atomicOr(word + 2, bits);
    }
  }

  /// Looks at the next 32 chunks, a lane each.
  __device__ void find_chunks() {
    const int chunk = next_ / warp_threads * warp_threads + lane();
    if (next_ / page_chunks != page_) {
      read_page(next_ / page_chunks);
    }
    const bool is_seen = chunk >= next_ && chunk < end_ && table_[chunk % page_chunks] != 0;
    const unsigned seen = __ballot_sync(whole_warp, is_seen);
    const int rank = rank_ + __popc(seen & ((1U << lane()) - 1));
    found_ = __ballot_sync(whole_warp, is_seen && rank % splits_ == skipped_);
    rank_ += __popc(seen);
    next_ = chunk - lane() + warp_threads;
  }

  const AttentionArguments& a_;
  Sightings* table_;
  int first_head_;
  Divisor heads_;
  int first_block_ = 0;
  int kinds_ = 0;
  int next_ = 0;
  int end_ = 0;
  int splits_ = 1;
  int skipped_ = 0;
  int page_ = -1;
  int rank_ = 0;
  unsigned found_ = 0;
};

template <int Columns>
__device__ void copy_rows(const Element* source, Index source_stride, Element* target,
                          Index target_stride, int rows) {
  constexpr int row_pieces = Columns / piece_elements;
  constexpr int in_flight = 8;
#pragma unroll 1
  for (int first = lane(); first < rows * row_pieces; first += in_flight * warp_threads) {
    uint4 pieces[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const int piece = min(first + i * warp_threads, rows * row_pieces - 1);
      pieces[i] =
          __ldcg(reinterpret_cast<const uint4*>(source + piece / row_pieces * source_stride) +
                 piece % row_pieces);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const int piece = first + i * warp_threads;
      if (piece < rows * row_pieces) {
        __stcs(reinterpret_cast<uint4*>(target + piece / row_pieces * target_stride) +
                   piece % row_pieces,
               pieces[i]);
      }
    }
  }
}

/// Does one warp's share of writing the new keys and values into the cache. Nothing waits for it:
/// the kernels read those rows from where they came.
__device__ inline void append_to_cache(const AttentionArguments& a, int worker, int workers) {
  if (a.new_key.data == nullptr) {
    return;
  }
  constexpr int unit_rows = 16;
  const int key_heads = a.heads / a.group;
  const int head_units = (a.queries + unit_rows - 1) / unit_rows;
  for (int unit = worker; unit < 2 * a.batches * head_units * key_heads; unit += workers) {
    const int head = unit / 2 % key_heads;
    const int first = unit / 2 / key_heads % head_units * unit_rows;
    const int batch = unit / 2 / key_heads / head_units;
    const Sequence sequence = sequence_of(a, batch);
    const int rows = min(unit_rows, sequence.queries - first);
    const int position = sequence.first_position + first;
    if (unit % 2 == 0) {
      copy_rows<head_size>(row_of(a.new_key, batch, head, first), a.new_key.row_stride,
                           row_of(a.key, batch, head, position), a.key.row_stride, rows);
    } else {
      copy_rows<value_head_size>(row_of(a.new_value, batch, head, first), a.new_value.row_stride,
                                 row_of(a.value, batch, head, position), a.value.row_stride, rows);
    }
  }
}

}  // namespace tenon::cuda
