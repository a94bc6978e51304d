#include "cpu/gemm.h"

namespace tenon::cpu {
namespace {

constexpr int64_t max_block_rows = 264;
/// A block of the left operand, in floats: 200 KB, which leaves most of the L2 cache to the rest.
constexpr int64_t left_block_floats = 51200;
/// Columns are dealt out in units of this many, whatever the panel's width.
constexpr int64_t column_unit = max_panel_columns;
constexpr int64_t max_group_units = 8;
constexpr int64_t tasks_per_thread = 4;

}  // namespace

Gemm::Gemm(const Machine& machine, const GemmShape& shape)
    : kernels_(machine.kernels),
      batches_(shape.batches),
      rows_(shape.rows),
      columns_(shape.columns),
      padded_columns_(round_up(columns_, kernels_.lanes)) {
  cut_depth(shape.segments);
  // With few rows, the time goes into reading the weights.
  const auto weights = static_cast<double>(batches_ * padded_columns_ * (depth_ + 1));
  threads_ = machine.threads_for(weights * static_cast<double>(std::max<int64_t>(rows_, 4)) /
                                 static_cast<double>(kernels_.lanes));
  cut_tasks();
}

void Gemm::cut_depth(const std::vector<Segment>& segments) {
  for (const Segment& segment : segments) {
    depth_ += segment.length;
  }
  const int64_t block_count = std::max<int64_t>(ceil_div(depth_, max_block_depth), 1);
  longest_block_ = round_up(ceil_div(depth_, block_count), 16);
  blocks_.emplace_back();
  for (Segment rest : segments) {
    while (rest.length > 0) {
      if (blocks_.back().length == longest_block_) {
        blocks_.push_back(
            {.start = blocks_.back().start + longest_block_, .first_segment = segments_.size()});
      }
      const int64_t taken = std::min(rest.length, longest_block_ - blocks_.back().length);
      segments_.push_back({rest.offset, taken});
      blocks_.back().length += taken;
      ++blocks_.back().segment_count;
      rest = {rest.offset + taken, rest.length - taken};
    }
  }
}

/// Cutting rows makes threads read the same weights, and cutting columns the same rows. Those were
/// just written by other cores, and cost several times as much to fetch.
bool Gemm::is_cut_by_columns() const {
  return columns_ >= 4 * rows_;
}

void Gemm::cut_tasks() {
  const int64_t units = ceil_div(columns_, column_unit);
  const int64_t tiles = ceil_div(rows_, kernels_.tile_rows);
  const int64_t block_rows =
      std::min(max_block_rows, left_block_floats / std::max<int64_t>(longest_block_, 1));
  row_blocks_ = ceil_div(tiles, block_rows / kernels_.tile_rows);
  column_groups_ = ceil_div(units, max_group_units);
  if (threads_ == 1) {
    return;
  }
  // Cut finer until the tasks deal out evenly.
  const auto is_even = [&] {
    const int64_t tasks = batches_ * row_blocks_ * column_groups_;
    const int64_t busiest = ceil_div(tasks, threads_) * ceil_div(units, column_groups_);
    return tasks >= threads_ * tasks_per_thread &&
           20 * busiest * threads_ <= 21 * batches_ * row_blocks_ * units;
  };
  while (!is_even()) {
    const bool can_cut_rows =
        tiles >= 4 * (row_blocks_ + 1) ||
        (tiles > row_blocks_ && batches_ * row_blocks_ * column_groups_ < threads_);
    if (column_groups_ < units && (is_cut_by_columns() || !can_cut_rows)) {
      ++column_groups_;
    } else if (can_cut_rows &&
               batches_ * row_blocks_ * column_groups_ < 8 * tasks_per_thread * threads_) {
      ++row_blocks_;
    } else {
      break;
    }
  }
}

Gemm::Task Gemm::task_at(int64_t index) const {
  if (row_blocks_ * column_groups_ == 1) {
    return {index, 0, rows_, 0, columns_};
  }
  // Neighbouring tasks go to one thread, so they share the dearer operand.
  const int64_t within = index % (row_blocks_ * column_groups_);
  const bool shares_weights = is_cut_by_columns();
  const int64_t row_block = shares_weights ? within % row_blocks_ : within / column_groups_;
  const int64_t group = shares_weights ? within / row_blocks_ : within % column_groups_;
  const int64_t tiles = ceil_div(rows_, kernels_.tile_rows);
  const auto row_at = [&](int64_t block) {
    return std::min(tiles * block / row_blocks_ * kernels_.tile_rows, rows_);
  };
  const auto column_at = [&](int64_t boundary) {
    return std::min(ceil_div(columns_, column_unit) * boundary / column_groups_ * column_unit,
                    columns_);
  };
  return {index / (row_blocks_ * column_groups_), row_at(row_block),
          row_at(row_block + 1) - row_at(row_block), column_at(group), column_at(group + 1)};
}

std::span<const float> Gemm::packed_panel(const float* packed, int64_t batch,
                                          const DepthBlock& block, int64_t column) const {
  const int64_t width = std::min(kernels_.panel_columns, padded_columns_ - column);
  return {packed + (batch * padded_columns_ + column) * depth_ + block.start * width,
          static_cast<size_t>(block.length * width)};
}

std::span<const float> Gemm::upcoming_panel(const float* packed, int64_t index, const Task& task,
                                            size_t block, int64_t column) const {
  if (column + kernels_.panel_columns < task.end_column) {
    return packed_panel(packed, task.batch, blocks_[block], column + kernels_.panel_columns);
  }
  if (block + 1 < blocks_.size()) {
    return packed_panel(packed, task.batch, blocks_[block + 1], task.first_column);
  }
  if (index + 1 == batches_ * row_blocks_ * column_groups_) {
    return {};
  }
  const Task next = task_at(index + 1);
  return packed_panel(packed, next.batch, blocks_[0], next.first_column);
}

PanelProduct Gemm::describe(const GemmOperands& operands, const Task& task,
                            std::span<const float* const> rows, size_t number, int64_t column,
                            int64_t columns) const {
  const DepthBlock& block = blocks_[number];
  const int64_t corner =
      task.batch * operands.output_batch_stride + task.first_row * operands.output.stride + column;
  PanelProduct product{
      .rows = rows,
      .segments = std::span(segments_).subspan(block.first_segment, block.segment_count),
      .columns = columns,
      .output = {operands.output.data + corner, operands.output.stride}};
  // The first block brings in the bias and the residual; later ones add to what is there.
  if (number > 0) {
    product.addend = product.output.data;
  } else {
    product.bias = operands.bias == nullptr
                       ? nullptr
                       : operands.bias + task.batch * operands.bias_batch_stride + column;
    product.addend = operands.residual == nullptr ? nullptr : operands.residual + corner;
  }
  if (number + 1 == blocks_.size()) {
    product.low = operands.epilogue.low;
    product.high = operands.epilogue.high;
  }
  return product;
}

void Gemm::apply_function(const GemmOperands& operands, const Task& task, int64_t first_column,
                          int64_t end_column) const {
  if (operands.epilogue.function) {
    const int64_t stride = operands.output.stride;
    float* corner = operands.output.data + task.batch * operands.output_batch_stride +
                    task.first_row * stride + first_column;
    kernels_.unary(*operands.epilogue.function, {corner, stride}, {corner, stride}, task.rows,
                   end_column - first_column);
  }
}

int64_t Gemm::run_single_row(const GemmOperands& operands, const Task& task,
                             const float* row) const {
  constexpr int64_t stretch = 2 * column_unit;
  const int64_t whole_end = task.end_column / kernels_.panel_columns * kernels_.panel_columns;
  const int64_t stretches = ceil_div(whole_end - task.first_column, stretch);
  for (int64_t index = 0; index < stretches; ++index) {
    const int64_t column =
        task.first_column + (operands.backwards ? stretches - 1 - index : index) * stretch;
    for (size_t number = 0; number < blocks_.size(); ++number) {
      PanelProduct product = describe(operands, task, {&row, 1}, number, column,
                                      std::min(stretch, whole_end - column));
      product.panel = packed_panel(operands.packed, task.batch, blocks_[number], column).data();
      kernels_.multiply_row(product, depth_ * kernels_.panel_columns);
    }
  }
  apply_function(operands, task, task.first_column, whole_end);
  return whole_end;
}

void Gemm::run_task(const GemmOperands& operands, int64_t index, int slot) const {
  Task task = task_at(index);
  std::array<const float*, max_block_rows> row_storage;
  const std::span<const float*> rows(row_storage.data(), task.rows);
  operands.locate_rows(task.batch, task.first_row, rows);
  if (rows_ == 1 && !operands.fill_panel && kernels_.multiply_row != nullptr) {
    task.first_column = run_single_row(operands, task, rows[0]);
  }
  const bool is_one_column =
      columns_ == 1 && kernels_.multiply_column != nullptr && depth_ >= 16 * std::ssize(segments_);

  for (size_t number = 0; number < blocks_.size(); ++number) {
    const DepthBlock& block = blocks_[number];
    int64_t unfinished = task.first_column;
    for (int64_t column = task.first_column; column < task.end_column;
         column += kernels_.panel_columns) {
      const int64_t end = std::min(column + kernels_.panel_columns, task.end_column);
      PanelProduct product = describe(operands, task, rows, number, column, end - column);
      if (operands.fill_panel) {
        float* panel = operands.scratch + slot * panel_floats();
        (*operands.fill_panel)({task.batch, block.start, block.length, column, product.columns},
                               panel);
        product.panel = panel;
      } else {
        product.panel = packed_panel(operands.packed, task.batch, block, column).data();
        product.upcoming = upcoming_panel(operands.packed, index, task, number, column);
      }
      (is_one_column ? kernels_.multiply_column : kernels_.multiply_panel)(product);
      // The function takes a whole unit of columns at once, while that is still in the cache.
      if (number + 1 == blocks_.size() && (end % column_unit == 0 || end == task.end_column)) {
        apply_function(operands, task, std::exchange(unfinished, end), end);
      }
    }
  }
}

void Gemm::run(const GemmOperands& operands) const {
  const int64_t tasks = batches_ * row_blocks_ * column_groups_;
  parallel_for(threads_, tasks, [&](int64_t index, int slot) {
    run_task(operands, operands.backwards ? tasks - 1 - index : index, slot);
  });
}

}  // namespace tenon::cpu
