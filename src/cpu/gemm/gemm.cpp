#include "cpu/gemm/gemm.h"

namespace tenon::cpu {
namespace {

constexpr int64_t max_block_rows = 264;
/// A block of the left operand, in floats: 200 KB, which leaves most of the L2 cache to the rest.
constexpr int64_t left_block_floats = 51200;
/// Columns are dealt out in units of this many, whatever the panel's width.
constexpr int64_t column_unit = max_panel_columns;
constexpr int64_t max_group_columns = 8 * column_unit;
/// A task may have any K, and one block of it takes up to some milliseconds.
constexpr size_t blocks_between_checks = 8;
constexpr int64_t max_split_rows = 256;
constexpr int64_t max_split_columns = 1024;
constexpr double least_split_products = 1e7;
/// Splitting a float takes as long as about this many of its multiplications.
constexpr double split_cost = 22;

/// A thread's room holds a panel, the parts of a block of rows, and what `multiply_split` needs.
constexpr int64_t panel_floats = max_kc * max_panel_columns;
constexpr int64_t part_words = SplitKernels::split_words(max_split_rows, max_kc);
static_assert(panel_floats + part_words + SplitKernels::split_scratch(max_split_rows, max_kc) <=
              thread_scratch_floats);

/// For skipping zeros it holds the sums of a block of rows instead, and their masks.
constexpr int64_t sparse_sum_floats = max_block_rows * 2 * max_panel_columns;
/// A shorter chunk does not repay loading and storing its sums.
constexpr int64_t least_mean_chunk = 24;
static_assert(sparse_sum_floats + 2 * max_block_rows * (max_kc / least_mean_chunk) <=
              thread_scratch_floats);

/// The largest share of nonzeros at which it pays to skip the zeros, for so many columns at once.
/// With fewer than eight vectors, each FMA waits for the one before.
double most_density(const Kernels& kernels, int64_t columns) {
  constexpr double at_full_width = 0.65;
  const int64_t vectors = std::min<int64_t>(ceil_div(columns, kernels.lanes), SparseGemm::vectors);
  if (vectors < SparseGemm::least_vectors) {
    return -1;
  }
  return at_full_width * static_cast<double>(vectors + 8) / 16;
}

int64_t k_of(const GemmShape& shape) {
  int64_t k_size = 0;
  for (const Segment& segment : shape.segments) {
    k_size += segment.length;
  }
  return k_size;
}

/// Splitting an operand must be repaid by the size of the other, even in one thread's share. The
/// choice cannot ask how many threads there are, since it changes the last bits.
bool suits_splitting(const Kernels& kernels, const GemmShape& shape) {
  const auto rows = static_cast<double>(shape.rows);
  const auto k_size = static_cast<double>(k_of(shape));
  const auto columns = static_cast<double>(shape.columns);
  return shape.may_split && kernels.multiply_split != nullptr && rows >= 32 && k_size >= 80 &&
         k_size * columns >= 50 * (k_size + columns) &&
         rows * k_size * columns >= least_split_products;
}

int64_t block_length(int64_t k_size, int64_t multiple) {
  const int64_t blocks = std::max<int64_t>(ceil_div(k_size, max_kc), 1);
  return round_up(ceil_div(k_size, blocks), multiple);
}

/// With few rows, the time goes into reading the weights.
double cycles_of(const Kernels& kernels, const GemmShape& shape) {
  const int64_t weights =
      shape.batches * round_up(shape.columns, kernels.lanes) * (k_of(shape) + 1);
  return static_cast<double>(weights) * static_cast<double>(std::max<int64_t>(shape.rows, 4)) /
         static_cast<double>(kernels.lanes);
}

}  // namespace

Gemm::Gemm(const Machine& machine, const GemmShape& shape)
    : kernels_(machine.kernels),
      rows_(shape.rows),
      columns_(shape.columns),
      padded_columns_(round_up(columns_, kernels_.lanes)),
      k_size_(k_of(shape)),
      splits_(suits_splitting(kernels_, shape)),
      longest_block_(block_length(k_size_, splits_ ? SplitKernels::split_step : 16)),
      threads_(std::min(machine.threads_for(cycles_of(kernels_, shape)), shape.threads)),
      grid_(cut_tasks(shape.batches)) {
  cut_k(shape.segments);
  if (kernels_.multiply_sparse != nullptr && !splits_ && most_density(kernels_, columns_) > 0) {
    cut_chunks();
  }
}

void Gemm::cut_k(const std::vector<Segment>& segments) {
  blocks_.emplace_back();
  int64_t k = 0;
  for (Segment rest : segments) {
    const int64_t end = k + rest.length;
    while (rest.length > 0 && rest.offset != GemmShape::zeros) {
      if (KBlock& last = blocks_.back(); last.length == 0) {
        last.start = k;
      } else if (last.length == longest_block_ || last.start + last.length < k) {
        blocks_.push_back({.start = k, .first_segment = segments_.size()});
      }
      const int64_t taken = std::min(rest.length, longest_block_ - blocks_.back().length);
      segments_.push_back({rest.offset, taken});
      blocks_.back().length += taken;
      ++blocks_.back().segment_count;
      rest = {rest.offset + taken, rest.length - taken};
      k += taken;
    }
    k = end;
  }
}

void Gemm::cut_chunks() {
  // A third of the cache is left to the rows and their sums.
  static const int64_t weight_floats = l1_cache_bytes() * 2 / 3 / int64_t{sizeof(float)};
  const int64_t longest =
      std::clamp<int64_t>(weight_floats / (SparseGemm::vectors * kernels_.lanes), 32, 64);
  for (KBlock& block : blocks_) {
    block.first_chunk = chunks_.size();
    for (const auto [offset, length] : segments_of(block)) {
      const int64_t step =
          std::min(round_up(ceil_div(length, ceil_div(length, longest)), 16), longest);
      for (int64_t start = 0; start < length; start += step) {
        chunks_.push_back({offset + start, std::min(step, length - start)});
      }
    }
    block.chunk_count = chunks_.size() - block.first_chunk;
    if (block.length < least_mean_chunk * static_cast<int64_t>(block.chunk_count)) {
      chunks_.resize(block.first_chunk);
      block.chunk_count = 0;
    }
  }
}

/// Cutting rows makes threads read the same weights, and cutting columns the same rows. Those were
/// just written by other cores, and cost several times as much to fetch.
TaskGrid Gemm::cut_tasks(int64_t batches) const {
  const auto lanes = static_cast<double>(kernels_.lanes);
  const int64_t block_rows =
      std::min(max_block_rows, left_block_floats / std::max<int64_t>(longest_block_, 1));
  const TaskGrid::Axis rows =
      splits_
          ? TaskGrid::Axis{rows_, SplitKernels::split_step, max_split_rows, 4 * lanes, split_cost}
          : TaskGrid::Axis{rows_, kernels_.tile_rows, block_rows, 2 * lanes};
  const TaskGrid::Axis columns =
      splits_ ? TaskGrid::Axis{columns_, column_unit, max_split_columns, lanes, split_cost}
              : TaskGrid::Axis{columns_, column_unit, max_group_columns, lanes / 2};
  return {threads_, batches, rows, columns};
}

std::span<const Segment> Gemm::segments_of(const KBlock& block) const {
  return std::span(segments_).subspan(block.first_segment, block.segment_count);
}

std::span<const std::byte> Gemm::packed_panel(const GemmOperands& operands, int64_t batch,
                                              const KBlock& block, int64_t column) const {
  const int64_t width = std::min(kernels_.panel_columns, padded_columns_ - column);
  const int64_t first = (batch * padded_columns_ + column) * k_size_ + block.start * width;
  const int64_t bytes = operands.packed_type == ElementType::float32 ? 4 : 2;
  return {static_cast<const std::byte*>(operands.packed) + first * bytes,
          static_cast<size_t>(block.length * width * bytes)};
}

std::span<const std::byte> Gemm::upcoming_panel(const GemmOperands& operands, int64_t index,
                                                const Task& task, size_t block,
                                                int64_t column) const {
  if (column + kernels_.panel_columns < task.end_column) {
    return packed_panel(operands, task.batch, blocks_[block], column + kernels_.panel_columns);
  }
  if (block + 1 < blocks_.size()) {
    return packed_panel(operands, task.batch, blocks_[block + 1], task.first_column);
  }
  if (index + 1 == grid_.count()) {
    return {};
  }
  const Task next = grid_.at(index + 1);
  return packed_panel(operands, next.batch, blocks_[0], next.first_column);
}

PanelGemm Gemm::describe(const GemmOperands& operands, const Task& task,
                         std::span<const float* const> rows, size_t number, int64_t column,
                         int64_t columns) const {
  const int64_t corner =
      task.batch * operands.output_batch_stride + task.first_row * operands.output.stride + column;
  PanelGemm matmul{.rows = rows,
                   .segments = segments_of(blocks_[number]),
                   .columns = columns,
                   .output = {operands.output.data + corner, operands.output.stride}};
  // The first block brings in the bias and the residual; later ones add to what is there.
  if (number > 0) {
    matmul.addend = matmul.output.data;
  } else {
    matmul.bias = operands.bias == nullptr
                      ? nullptr
                      : operands.bias + task.batch * operands.bias_batch_stride + column;
    matmul.addend = operands.residual == nullptr ? nullptr : operands.residual + corner;
  }
  if (number + 1 == blocks_.size()) {
    matmul.low = operands.epilogue.low;
    matmul.high = operands.epilogue.high;
  }
  return matmul;
}

void Gemm::apply_function(const GemmOperands& operands, const Task& task, int64_t first_column,
                          int64_t end_column) const {
  const int64_t stride = operands.output.stride;
  float* corner = operands.output.data + task.batch * operands.output_batch_stride +
                  task.first_row * stride + first_column;
  kernels_.activate(operands.epilogue, {corner, stride}, task.rows, end_column - first_column);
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
      PanelGemm matmul = describe(operands, task, {&row, 1}, number, column,
                                  std::min(stretch, whole_end - column));
      matmul.panel = reinterpret_cast<const float*>(
          packed_panel(operands, task.batch, blocks_[number], column).data());
      kernels_.multiply_row(matmul, k_size_ * kernels_.panel_columns, operands.packed_type);
    }
  }
  apply_function(operands, task, task.first_column, whole_end);
  return whole_end;
}

bool Gemm::looks_sparse(const GemmOperands& operands, const Task& task,
                        std::span<const float* const> rows) const {
  if (!operands.has_finite_weights || chunks_.empty()) {
    return false;
  }
  constexpr size_t most_samples = 12;
  // Each sample is one chunk of one row.
  const size_t samples = std::min(most_samples, rows.size() * chunks_.size());
  int64_t elements = 0;
  int64_t nonzeros = 0;
  for (size_t sample = 0; sample < samples; ++sample) {
    const Segment& chunk = chunks_[sample * chunks_.size() / samples];
    std::uint64_t mask = 0;
    nonzeros +=
        kernels_.find_nonzeros(rows.subspan(sample * rows.size() / samples, 1), {&chunk, 1}, &mask);
    elements += chunk.length;
  }
  const double most = most_density(kernels_, task.end_column - task.first_column);
  return static_cast<double>(nonzeros) <= 1.1 * most * static_cast<double>(elements);
}

int64_t Gemm::run_sparse(const GemmOperands& operands, const Task& task,
                         std::span<const float* const> rows, size_t number) const {
  const KBlock& block = blocks_[number];
  int64_t column = task.first_column;
  if (block.chunk_count == 0) {
    return column;
  }
  const auto chunks = std::span(chunks_).subspan(block.first_chunk, block.chunk_count);
  float* sums = thread_scratch(ScratchKind::gemm);
  auto* masks = reinterpret_cast<std::uint64_t*>(sums + sparse_sum_floats);
  const double density = static_cast<double>(kernels_.find_nonzeros(rows, chunks, masks)) /
                         static_cast<double>(task.rows * block.length);
  const int64_t widest = SparseGemm::vectors * kernels_.lanes;
  while (column < task.end_column) {
    const int64_t columns = std::min(widest, task.end_column - column);
    if (density > most_density(kernels_, columns) ||
        (columns < widest && operands.packed_type != ElementType::float32)) {
      break;
    }
    SparseGemm sparse{.gemm = describe(operands, task, rows, number, column, columns),
                      .type = operands.packed_type,
                      .upcoming_k = widest / kernels_.panel_columns * k_size_,
                      .masks = masks,
                      .sums = sums};
    sparse.gemm.segments = chunks;
    for (int64_t start = 0; start < columns; start += kernels_.panel_columns) {
      sparse.panels[start / kernels_.panel_columns] =
          packed_panel(operands, task.batch, block, column + start).data();
    }
    kernels_.multiply_sparse(sparse);
    if (number + 1 == blocks_.size()) {
      apply_function(operands, task, column, column + columns);
    }
    column += columns;
  }
  return column;
}

bool Gemm::is_one_column() const {
  return columns_ == 1 && kernels_.multiply_column != nullptr &&
         k_size_ >= 16 * std::ssize(segments_);
}

void Gemm::provide_panel(const GemmOperands& operands, int64_t batch, const KBlock& block,
                         int64_t column, float* scratch, PanelGemm& matmul) const {
  matmul.panel = scratch;
  if (operands.fill_panel) {
    (*operands.fill_panel)({batch, block.start, block.length, column, matmul.columns}, scratch);
    return;
  }
  const auto stored = packed_panel(operands, batch, block, column);
  if (operands.packed_type == ElementType::float32) {
    matmul.panel = reinterpret_cast<const float*>(stored.data());
  } else if (!splits_ && matmul.columns == kernels_.panel_columns) {
    matmul.halves = {stored.data(), operands.packed_type, scratch};
  } else {
    kernels_.widen_row(operands.packed_type, stored.data(), scratch, std::ssize(stored) / 2);
  }
}

void Gemm::run_task(const GemmOperands& operands, int64_t index) const {
  Task task = grid_.at(index);
  std::array<const float*, max_block_rows> row_storage;
  const std::span<const float*> rows(row_storage.data(), task.rows);
  operands.locate_rows(task.batch, task.first_row, rows);
  const bool is_sparse = looks_sparse(operands, task, rows);
  if (rows_ == 1 && !is_sparse && !operands.fill_panel && kernels_.multiply_row != nullptr) {
    task.first_column = run_single_row(operands, task, rows[0]);
  }
  const auto multiply = is_one_column() ? kernels_.multiply_column : kernels_.multiply_panel;
  const bool widens = operands.packed_type != ElementType::float32;
  float* panel =
      operands.fill_panel || widens || splits_ ? thread_scratch(ScratchKind::gemm) : nullptr;
  auto* parts = splits_ ? reinterpret_cast<std::int32_t*>(panel + panel_floats) : nullptr;

  for (size_t number = 0; number < blocks_.size(); ++number) {
    if (number % blocks_between_checks == blocks_between_checks - 1) {
      Interruption::check();
    }
    const KBlock& block = blocks_[number];
    if (splits_) {
      kernels_.split_rows(rows, segments_of(block), parts);
    }
    int64_t unfinished = is_sparse ? run_sparse(operands, task, rows, number) : task.first_column;
    for (int64_t column = unfinished; column < task.end_column; column += kernels_.panel_columns) {
      const int64_t end = std::min(column + kernels_.panel_columns, task.end_column);
      PanelGemm matmul = describe(operands, task, rows, number, column, end - column);
      provide_panel(operands, task.batch, block, column, panel, matmul);
      if (!operands.fill_panel) {
        matmul.upcoming = upcoming_panel(operands, index, task, number, column);
      }
      if (splits_) {
        kernels_.multiply_split(matmul, parts, parts + part_words);
      } else {
        multiply(matmul);
      }
      // The function takes a whole unit of columns at once, while that is still in the cache.
      if (number + 1 == blocks_.size() && (end % column_unit == 0 || end == task.end_column)) {
        apply_function(operands, task, std::exchange(unfinished, end), end);
      }
    }
  }
}

void Gemm::run(const GemmOperands& operands) const {
  const int64_t tasks = grid_.count();
  parallel_for(threads_, tasks, [&](int64_t index, int) {
    const int64_t number = operands.backwards ? tasks - 1 - index : index;
    run_task(operands, number);
    if (operands.finish) {
      const Task task = grid_.at(number);
      (*operands.finish)(task.batch* operands.output_batch_stride +
                             task.first_row * operands.output.stride + task.first_column,
                         task.rows, task.end_column - task.first_column);
    }
  });
}

}  // namespace tenon::cpu
