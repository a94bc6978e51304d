#include "ops/framework/row_blocks.h"

#include <algorithm>

#include "base/shape.h"
#include "base/threads/thread_pool.h"

namespace tenon {
namespace {

/// A thread's share must outweigh handing it over.
constexpr double cycles_per_thread = 8000;
/// Long blocks are a multiple of this, which suits any vector.
constexpr int64_t grain = 64;

}  // namespace

void for_blocks(int threads, int64_t rows, int64_t longest, double cycles_per_row,
                FunctionRef<void(const Block&)> work) {
  if (rows == 0) {
    return;
  }
  const double cycles = static_cast<double>(rows) * cycles_per_row;
  threads = static_cast<int>(std::clamp<double>(cycles / cycles_per_thread, 1, threads));
  // Each thread gets the same number of blocks.
  const int64_t even = ceil_div(rows, round_up(ceil_div(rows, longest), threads));
  const int64_t length = even < grain ? even : std::min(longest, round_up(even, grain));
  const int64_t count = ceil_div(rows, length);
  parallel_for(threads, count, [&](int64_t index, int /*slot*/) {
    const int64_t first = index * length;
    work({first, std::min(length, rows - first), count == 1 ? threads : 1});
  });
}

int64_t rows_in_cache(int64_t row_length) {
  constexpr int64_t numbers = 4096;
  return std::max<int64_t>(4, numbers / std::max<int64_t>(row_length, 1));
}

}  // namespace tenon
