#pragma once

// Cuts a batch of GEMMs into tasks, each a block of rows by a group of columns.

#include <algorithm>

#include "base/shape.h"

namespace tenon::cpu {

class TaskGrid {
 public:
  /// The rows or the columns. A cost is that of one of them, counted in the outputs that could be
  /// computed in the same time.
  struct Axis {
    int64_t length;
    /// Cuts fall on multiples of this.
    int64_t unit;
    /// The most that a task may take; at least a unit.
    int64_t longest;
    /// Of bringing it into a core's cache.
    double fetch_cost;
    /// What each task spends on it, even if it is there.
    double task_cost = 1;

    int64_t units() const { return std::max<int64_t>(ceil_div(length, unit), 1); }
  };

  struct Task {
    int64_t batch;
    int64_t first_row;
    int64_t rows;
    int64_t first_column;
    int64_t end_column;
  };

  TaskGrid(int threads, int64_t batches, const Axis& rows, const Axis& columns);

  int64_t count() const { return batches_ * row_blocks_ * column_groups_; }
  /// Of any task, in whole units.
  int64_t most_rows() const { return ceil_div(rows_.units(), row_blocks_) * rows_.unit; }
  Task at(int64_t index) const;

 private:
  /// Roughly, until the last thread is done.
  double cost_of(int threads, int64_t row_blocks, int64_t column_groups) const;

  int64_t batches_;
  Axis rows_;
  Axis columns_;
  /// Neighbouring tasks go to one thread, so they share the dearer operand.
  bool shares_columns_;
  int64_t row_blocks_;
  int64_t column_groups_;
};

}  // namespace tenon::cpu
