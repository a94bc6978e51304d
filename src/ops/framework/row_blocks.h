#pragma once

// How an operator on the host shares out rows among threads.

#include "base/function_ref.h"
#include "base/types.h"

namespace tenon {

struct Block {
  int64_t first;
  int64_t count;
  /// How many threads its work may use. More than one only if there is no other block.
  int threads;
};

/// Calls `work` for blocks of at most `longest` rows that together cover `rows`. Threads are woken
/// only if the cost, in rough CPU cycles, is worth it.
void for_blocks(int threads, int64_t rows, int64_t longest, double cycles_per_row,
                FunctionRef<void(const Block&)> work);

/// How many rows of this many numbers make a block that stays in the L1 cache.
int64_t rows_in_cache(int64_t row_length);

}  // namespace tenon
