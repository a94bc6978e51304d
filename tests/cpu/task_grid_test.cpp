#include "cpu/gemm/task_grid.h"

#include <gtest/gtest.h>

#include <vector>

namespace tenon::cpu {
namespace {

void expect_each_output_once(int threads, int64_t batches, int64_t rows, int64_t columns) {
  const TaskGrid grid(threads, batches, {rows, 6, 50, 32}, {columns, 16, 128, 8});
  std::vector<int> visits(batches * rows * columns);
  for (int64_t index = 0; index < grid.count(); ++index) {
    const TaskGrid::Task task = grid.at(index);
    ASSERT_GT(task.rows, 0);
    ASSERT_LE(task.rows, std::min<int64_t>(grid.most_rows(), 50));
    ASSERT_GT(task.end_column, task.first_column);
    ASSERT_LE(task.end_column - task.first_column, 128);
    ASSERT_EQ(task.first_column % 16, 0);
    for (int64_t row = task.first_row; row < task.first_row + task.rows; ++row) {
      for (int64_t column = task.first_column; column < task.end_column; ++column) {
        ++visits.at((task.batch * rows + row) * columns + column);
      }
    }
  }
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
}

TEST(TaskGrid, CoversEachOutputOnce) {
  for (const int threads : {1, 2, 7, 16, 256}) {
    for (const int64_t rows : {1, 49, 200}) {
      expect_each_output_once(threads, 1, rows, 300);
      expect_each_output_once(threads, 5, rows, 17);
    }
  }
}

TEST(TaskGrid, GivesEveryThreadAnEqualShare) {
  for (const int threads : {2, 4, 16}) {
    const TaskGrid grid(threads, 1, {128, 6, 132, 32}, {768, 64, 512, 8});
    EXPECT_EQ(grid.count() % threads, 0) << threads;
  }
}

}  // namespace
}  // namespace tenon::cpu
