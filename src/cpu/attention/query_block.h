#pragma once

// A block of queries that share a key head, and the stretches of keys that it walks.

#include "primitives/visibility.h"

namespace tenon::cpu {

inline constexpr int64_t max_block_rows = 64;

struct QueryRow {
  int64_t head = 0;
  int64_t query = 0;
  KeyRange keys;
};

/// Neighbouring keys, and a bit for each row whose sparse layout lets it see them.
struct KeyStretch {
  KeyRange keys;
  std::uint64_t rows = 0;
};

/// Lists what any of the rows sees, in order, as stretches of at most `longest` keys.
void find_stretches(const Visibility& visibility, int64_t block_size, int64_t batch,
                    std::span<const QueryRow> rows, int64_t longest,
                    std::vector<KeyStretch>& stretches);

/// The smallest range that holds all that the rows see.
KeyRange joint_range(std::span<const QueryRow> rows);

}  // namespace tenon::cpu
