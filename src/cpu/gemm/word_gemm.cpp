#include "cpu/gemm/word_gemm.h"

namespace tenon::cpu {
namespace {

using std::int32_t;

constexpr int64_t strip_columns = max_panel_columns;
/// Fewer rows than this do not repay reading the weights.
constexpr int64_t least_block_rows = 32;
/// A block has a row for each this many words that it may take, which bounds its sums as well.
constexpr int64_t least_row_words = 512;

}  // namespace

WordGemm::WordGemm(const Machine& machine, const WordFormat& format, int64_t groups, int64_t rows,
                   int64_t k_size, int64_t columns, ScratchLayout& scratch)
    : kernels_(machine.kernels),
      format_(format),
      rows_(rows),
      words_(format.words_for(k_size)),
      columns_(columns),
      // An odd number of cache lines keeps the rows out of each other's cache sets.
      row_stride_(round_up(words_, 16) | 16),
      threads_(
          machine.threads_for(static_cast<double>(groups * std::max<int64_t>(rows, 8) * columns) *
                              (1 + static_cast<double>(k_size) / format.products_per_cycle))),
      grid_(cut_tasks(groups)),
      packed_rows_(scratch.take_own(checked_multiply(most_rows(), row_stride_), threads_)),
      sums_(scratch.take_own(most_rows() * strip_columns, threads_)) {}

TaskGrid WordGemm::cut_tasks(int64_t groups) const {
  const int64_t block_rows =
      std::max(format_.block_words / std::max(row_stride_, least_row_words), least_block_rows);
  // A word takes about a cycle to come from another core or from memory.
  const double fetch_cost = format_.products_per_cycle / static_cast<double>(format_.per_word);
  return {threads_,
          groups,
          {rows_, format_.row_multiple, block_rows, fetch_cost},
          {columns_, strip_columns, round_up(columns_, strip_columns), fetch_cost}};
}

void WordGemm::run(const Launch& launch, const int32_t* weights, Pack pack, Finish finish) const {
  const int64_t padded_columns = round_up(columns_, kernels_.lanes);
  // The block that each thread has packed.
  struct alignas(64) Packed {
    /// Its first, counted through the groups.
    int64_t row;
    const int32_t* words;
    int64_t stride;
  };
  std::array<Packed, max_threads> packed_blocks;
  std::fill_n(packed_blocks.begin(), threads_, Packed{-1, nullptr, 0});

  parallel_for(threads_, grid_.count(), [&](int64_t index, int slot) {
    const TaskGrid::Task task = grid_.at(index);
    const Rows rows{task.batch, task.first_row, task.rows, slot};
    auto* sums = sums_.in<int32_t>(launch, slot);
    Packed& packed = packed_blocks[slot];
    if (const int64_t row = rows.group * rows_ + rows.first; packed.row != row) {
      const auto [words, stride] =
          pack(rows, {packed_rows_.in<int32_t>(launch, slot), row_stride_});
      packed = {row, words, stride};
    }
    for (int64_t first = task.first_column; first < task.end_column; first += strip_columns) {
      const int64_t end = std::min(first + strip_columns, columns_);
      for (int64_t column = first; column < end; column += kernels_.panel_columns) {
        format_.multiply({{packed.words, packed.stride},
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
