#include "cpu/word_gemm.h"

namespace tenon::cpu {
namespace {

using std::int32_t;

constexpr int64_t strip_columns = max_panel_columns;
/// A block of packed rows: 200 KB.
constexpr int64_t block_words = 51200;
/// Fewer rows than this do not repay reading the weights.
constexpr int64_t least_block_rows = 32;
constexpr int64_t tasks_per_thread = 4;

}  // namespace

WordGemm::WordGemm(const Machine& machine, const WordFormat& format, int64_t groups, int64_t rows,
                   int64_t depth, int64_t columns, ScratchLayout& scratch)
    : kernels_(machine.kernels),
      format_(format),
      groups_(groups),
      rows_(rows),
      words_(format.words_for(depth)),
      columns_(columns),
      // An odd number of cache lines keeps the rows out of each other's cache sets.
      row_stride_(round_up(words_, 16) | 16),
      threads_(
          machine.threads_for(static_cast<double>(groups * std::max<int64_t>(rows, 8) * columns) *
                              (1 + static_cast<double>(depth) / format.products_per_cycle))) {
  const int64_t most_rows = std::clamp(block_words / row_stride_, least_block_rows, max_block_rows);
  const int64_t tiles = ceil_div(rows, format.row_multiple);
  row_blocks_ = ceil_div(tiles, most_rows / format.row_multiple);
  if (threads_ > 1) {
    // Whole rounds of tasks, or so many that the last round matters little.
    const int64_t strips = ceil_div(columns, strip_columns);
    const auto is_even = [&] {
      const int64_t tasks = groups * row_blocks_ * column_groups_;
      return tasks >= tasks_per_thread * threads_ && strips % column_groups_ == 0 &&
             (tasks % threads_ == 0 || tasks >= 4 * tasks_per_thread * threads_);
    };
    while (column_groups_ < strips && !is_even()) {
      ++column_groups_;
    }
    while (row_blocks_ < tiles && groups * row_blocks_ * column_groups_ < threads_) {
      ++row_blocks_;
    }
  }
  const int64_t block_rows = ceil_div(tiles, row_blocks_) * format.row_multiple;
  packed_rows_ = scratch.take(checked_multiply(block_rows, row_stride_), threads_);
  sums_ = scratch.take(block_rows * strip_columns, threads_);
}

void WordGemm::run(const Launch& launch, const int32_t* weights, Pack pack, Finish finish) const {
  const int64_t tiles = ceil_div(rows_, format_.row_multiple);
  const int64_t strips = ceil_div(columns_, strip_columns);
  const int64_t padded_columns = round_up(columns_, kernels_.lanes);
  const auto row_at = [&](int64_t block) {
    return std::min(tiles * block / row_blocks_ * format_.row_multiple, rows_);
  };
  const int64_t group_tasks = row_blocks_ * column_groups_;
  // Neighbouring tasks go to one thread, so they share the larger operand.
  const bool shares_weights = columns_ >= rows_;
  // Which block each thread has packed, counted from 1.
  std::array<int64_t, max_threads> packed_blocks;
  std::fill_n(packed_blocks.begin(), threads_, 0);

  parallel_for(threads_, groups_ * group_tasks, [&](int64_t task, int slot) {
    const int64_t within = task % group_tasks;
    const int64_t block = shares_weights ? within % row_blocks_ : within / column_groups_;
    const int64_t part = shares_weights ? within / row_blocks_ : within % column_groups_;
    const Rows rows{task / group_tasks, row_at(block), row_at(block + 1) - row_at(block), slot};
    auto* packed = packed_rows_.in<int32_t>(launch, slot);
    auto* sums = sums_.in<int32_t>(launch, slot);
    if (const int64_t number = rows.group * row_blocks_ + block + 1;
        packed_blocks[slot] != number) {
      pack(rows, {packed, row_stride_});
      packed_blocks[slot] = number;
    }
    for (int64_t strip = strips * part / column_groups_;
         strip < strips * (part + 1) / column_groups_; ++strip) {
      const int64_t first = strip * strip_columns;
      const int64_t end = std::min(first + strip_columns, columns_);
      for (int64_t column = first; column < end; column += kernels_.panel_columns) {
        format_.multiply({{packed, row_stride_},
                          rows.count,
                          words_,
                          weights + (rows.group * padded_columns + column) * words_,
                          std::min(kernels_.panel_columns, padded_columns - column),
                          {sums + column - first, strip_columns}});
      }
      finish(rows, first, end - first, {sums, strip_columns});
    }
  });
}

void pack_word_matrix(const Machine& machine, int64_t words, int64_t columns, int32_t* packed,
                      FunctionRef<void(int64_t, int32_t*)> fill) {
  for_each_panel(machine, words, columns, [&](int64_t first, int64_t count) {
    std::vector<int32_t> by_column(count * words);
    for (int64_t column = 0; column < count; ++column) {
      fill(first + column, by_column.data() + column * words);
    }
    pack_matrix(machine.kernels,
                {reinterpret_cast<const float*>(by_column.data()), words, count, 1, words},
                reinterpret_cast<float*>(packed + first * words));
  });
}

}  // namespace tenon::cpu
