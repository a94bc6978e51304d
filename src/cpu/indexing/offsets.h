#pragma once

// Where the elements of a view lie, a block at a time. Rows may be too short for a loop of their
// own.

#include <cstring>

#include "cpu/simd/kernels.h"

namespace tenon::cpu {

/// Rows shorter than this cost more in their loop than in their elements.
inline constexpr int64_t short_row = 8;

inline constexpr int64_t most_short_bytes = 256;

/// Moves from 16 to most_short_bytes without a call. The last 16 may overlap those before.
inline void copy_short_row(const std::byte* source, std::byte* target, int64_t bytes) {
  for (int64_t next = 0; next < bytes; next += 16) {
    const int64_t at = std::min(next, bytes - 16);
    std::memcpy(target + at, source + at, 16);
  }
}

inline constexpr int64_t offset_block = 256;
using Offsets = std::array<int64_t, offset_block>;

/// Those of the row-major positions from `begin` on. `count` is at most a block.
void find_offsets(const Layout& layout, int64_t begin, int64_t count, Offsets& offsets);

/// Moves each offset along one axis of a Gather or Scatter, by the index at that position of
/// `indices`. Throws for one that is out of range.
void add_indices(const Layout& indices, const std::byte* memory, int64_t begin, int64_t count,
                 int64_t size, int64_t stride, Offsets& offsets);

/// The same for all the axes.
template <typename Indexing>
void add_all_indices(const Indexing& indexing, const Layout& indices, const std::byte* memory,
                     int64_t begin, int64_t count, Offsets& offsets) {
  for (const auto& axis : indexing.axes) {
    add_indices(indices, memory, begin, count, axis.size, axis.stride, offsets);
    memory += indexing.index_stride * width_of(indices.type);
  }
}

/// target[i] = source[offsets[i]], for elements of 1, 2, 4 or 8 bytes.
void fetch(int64_t width, const void* source, const Offsets& offsets, int64_t count, void* target);

/// The elements from `begin` on, in one piece: where they are if they lie so, or else in `buffer`.
const void* contiguous(const Layout& layout, const void* memory, int64_t begin, int64_t count,
                       void* buffer);

/// Copies them into `buffer`, many rows at a time.
void copy_rows(const Kernels& kernels, const Layout& layout, const void* memory, int64_t begin,
               int64_t count, void* buffer);

}  // namespace tenon::cpu
