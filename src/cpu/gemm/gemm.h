#pragma once

// The blocking and threading that matmuls and convolutions share.
//
// A task is a block of rows by a group of columns. It walks K in blocks, and within a block
// the panels, so its rows stay in the L2 cache while the weights stream past once. Where K
// is cut depends on K alone, so results do not change with the number of threads.

#include "cpu/gemm/packing.h"
#include "cpu/gemm/task_grid.h"

namespace tenon::cpu {

/// What is known of a batch of GEMMs when a step is prepared.
struct GemmShape {
  /// The offset of a segment that is all zeros, and so is left out. Such a GEMM may not split.
  static constexpr int64_t zeros = std::numeric_limits<int64_t>::min();

  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The pieces of a left row, which together are K.
  std::vector<Segment> segments;
  /// It runs on SplitKernels if its sizes suit them.
  bool may_split = true;
  /// The most that may share the work.
  int threads = max_threads;
};

/// A piece of the right operand that is no wider than a panel. `first_row` is a multiple of 16.
struct PanelPlace {
  int64_t batch;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;

  Matrix part_of(const Matrix& whole) const {
    return {whole.data + first_row * whole.k_stride + first_column * whole.column_stride, rows,
            columns, whole.k_stride, whole.column_stride};
  }
};

/// The operands of one run.
struct GemmOperands {
  /// Fills in where the left operand's rows start, for a batch and from a first row on.
  FunctionRef<void(int64_t batch, int64_t first_row, std::span<const float*> rows)> locate_rows;
  /// In panels, one matrix after another. If it is null, `fill_panel` makes each piece as it is
  /// due.
  const void* packed = nullptr;
  /// Panels of a half type are widened as they are due.
  ElementType packed_type = ElementType::float32;
  /// Zeros on the left may then be skipped, since they make no NaN.
  bool has_finite_weights = false;
  std::optional<FunctionRef<void(const PanelPlace&, float* panel)>> fill_panel{};
  Block<float> output{};
  int64_t output_batch_stride = 0;
  const float* bias = nullptr;
  int64_t bias_batch_stride = 0;
  /// Laid out like the output.
  const float* residual = nullptr;
  Epilogue epilogue{};
  /// It is called for each finished block of the output.
  std::optional<FunctionRef<void(int64_t offset, int64_t rows, int64_t columns)>> finish{};
  /// Starts with the last weights. Whoever uses the same ones again at once finds those in the
  /// cache.
  bool backwards = false;
};

class Gemm {
 public:
  Gemm(const Machine& machine, const GemmShape& shape);

  int threads() const { return threads_; }

  void run(const GemmOperands& operands) const;

 private:
  struct KBlock {
    int64_t start = 0;
    int64_t length = 0;
    size_t first_segment = 0;
    size_t segment_count = 0;
    /// The same for `chunks_`.
    size_t first_chunk = 0;
    size_t chunk_count = 0;
  };
  using Task = TaskGrid::Task;

  void cut_k(const std::vector<Segment>& segments);
  void cut_chunks();
  TaskGrid cut_tasks(int64_t batches) const;
  std::span<const Segment> segments_of(const KBlock& block) const;
  std::span<const std::byte> packed_panel(const GemmOperands& operands, int64_t batch,
                                          const KBlock& block, int64_t column) const;
  std::span<const std::byte> upcoming_panel(const GemmOperands& operands, int64_t index,
                                            const Task& task, size_t block, int64_t column) const;
  /// All of a GEMM but its panel.
  PanelGemm describe(const GemmOperands& operands, const Task& task,
                     std::span<const float* const> rows, size_t number, int64_t column,
                     int64_t columns) const;
  void apply_function(const GemmOperands& operands, const Task& task, int64_t first_column,
                      int64_t end_column) const;
  /// Does the whole panels, and returns the column at which they end.
  int64_t run_single_row(const GemmOperands& operands, const Task& task, const float* row) const;
  /// Whether a few of the rows have so many zeros that the others are worth counting.
  bool looks_sparse(const GemmOperands& operands, const Task& task,
                    std::span<const float* const> rows) const;
  /// Does the columns of a block for which skipping zeros pays, and returns where they end.
  int64_t run_sparse(const GemmOperands& operands, const Task& task,
                     std::span<const float* const> rows, size_t number) const;
  bool is_one_column() const;
  /// Points `matmul` to its panel, which may be made in `scratch`.
  void provide_panel(const GemmOperands& operands, int64_t batch, const KBlock& block,
                     int64_t column, float* scratch, PanelGemm& matmul) const;
  void run_task(const GemmOperands& operands, int64_t index) const;

  const Kernels& kernels_;
  int64_t rows_;
  int64_t columns_;
  int64_t padded_columns_;
  int64_t k_size_;
  bool splits_;
  int64_t longest_block_;
  int threads_;
  TaskGrid grid_;
  std::vector<Segment> segments_;
  std::vector<KBlock> blocks_;
  /// The segments as a SparseGemm takes them. There are none if it cannot pay.
  std::vector<Segment> chunks_;
};

}  // namespace tenon::cpu
