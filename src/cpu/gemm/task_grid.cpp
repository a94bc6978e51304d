#include "cpu/gemm/task_grid.h"

namespace tenon::cpu {
namespace {

/// How many rounds of tasks are tried, beyond the fewest possible.
constexpr int64_t extra_rounds = 4;
/// Threads do not keep pace, and the others wait for about this much of the last one's task.
constexpr double straggling = 0.3;

int64_t fewest_parts(const TaskGrid::Axis& axis) {
  return ceil_div(axis.units(), axis.longest / axis.unit);
}

double mean_part(const TaskGrid::Axis& axis, int64_t parts) {
  return static_cast<double>(axis.length) / static_cast<double>(parts);
}

double longest_part(const TaskGrid::Axis& axis, int64_t parts) {
  return static_cast<double>(std::min(ceil_div(axis.units(), parts) * axis.unit, axis.length));
}

int64_t start_of_part(const TaskGrid::Axis& axis, int64_t parts, int64_t part) {
  return std::min(axis.units() * part / parts * axis.unit, axis.length);
}

}  // namespace

TaskGrid::TaskGrid(int threads, int64_t batches, const Axis& rows, const Axis& columns)
    : batches_(batches),
      rows_(rows),
      columns_(columns),
      shares_columns_(columns.fetch_cost * static_cast<double>(columns.length) >=
                      rows.fetch_cost * static_cast<double>(rows.length)),
      row_blocks_(fewest_parts(rows)),
      column_groups_(fewest_parts(columns)) {
  if (threads == 1 || batches == 0) {
    return;
  }
  const int64_t fewest_blocks = row_blocks_;
  const int64_t fewest_groups = column_groups_;
  const int64_t fewest_rounds = ceil_div(count(), threads);
  double best = cost_of(threads, row_blocks_, column_groups_);
  for (int64_t rounds = fewest_rounds; rounds <= fewest_rounds + extra_rounds; ++rounds) {
    const int64_t tasks = rounds * threads / batches;
    for (int64_t groups = fewest_groups; groups <= std::min(columns.units(), tasks / fewest_blocks);
         ++groups) {
      const int64_t blocks = std::min(tasks / groups, rows.units());
      if (const double cost = cost_of(threads, blocks, groups); cost < best) {
        best = cost;
        row_blocks_ = blocks;
        column_groups_ = groups;
      }
    }
  }
}

double TaskGrid::cost_of(int threads, int64_t row_blocks, int64_t column_groups) const {
  const auto task_cost = [&](double rows, double columns) {
    return rows * (columns + rows_.task_cost) + columns * columns_.task_cost;
  };
  const double rows = mean_part(rows_, row_blocks);
  const double columns = mean_part(columns_, column_groups);
  const double longest =
      task_cost(longest_part(rows_, row_blocks), longest_part(columns_, column_groups));
  const int64_t rounds = ceil_div(batches_ * row_blocks * column_groups, threads);
  const int64_t row_fetches =
      shares_columns_ && row_blocks > 1 ? rounds : ceil_div(rounds, column_groups);
  const int64_t column_fetches =
      shares_columns_ || column_groups == 1 ? ceil_div(rounds, row_blocks) : rounds;
  return static_cast<double>(rounds - 1) * task_cost(rows, columns) + (1 + straggling) * longest +
         static_cast<double>(row_fetches) * rows * rows_.fetch_cost +
         static_cast<double>(column_fetches) * columns * columns_.fetch_cost;
}

TaskGrid::Task TaskGrid::at(int64_t index) const {
  const int64_t per_batch = row_blocks_ * column_groups_;
  if (per_batch == 1) {
    return {index, 0, rows_.length, 0, columns_.length};
  }
  const int64_t within = index % per_batch;
  const int64_t block = shares_columns_ ? within % row_blocks_ : within / column_groups_;
  const int64_t group = shares_columns_ ? within / row_blocks_ : within % column_groups_;
  const int64_t first_row = start_of_part(rows_, row_blocks_, block);
  return {index / per_batch, first_row, start_of_part(rows_, row_blocks_, block + 1) - first_row,
          start_of_part(columns_, column_groups_, group),
          start_of_part(columns_, column_groups_, group + 1)};
}

}  // namespace tenon::cpu
