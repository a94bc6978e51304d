#pragma once

// The blocking and threading of GEMMs of words.
//
// A task packs a block of rows once, over the whole K, and the weights stream past it. The sums
// of a strip of columns then wait in the L1 cache until they are finished.

#include "cpu/gemm/packing.h"
#include "cpu/gemm/task_grid.h"

namespace tenon::cpu {

class WordGemm {
 public:
  /// Some rows of one group's GEMM, on the thread that has `slot`.
  struct Rows {
    int64_t group;
    int64_t first;
    int64_t count;
    int slot;
  };
  /// Returns where the packed rows are: in `buffer`, or where they lay already.
  using Pack = FunctionRef<Block<const std::int32_t>(const Rows&, Block<std::int32_t> buffer)>;
  /// It may overwrite the sums.
  using Finish = FunctionRef<void(const Rows&, int64_t first_column, int64_t columns,
                                  Block<std::int32_t> sums)>;

  WordGemm(const Machine& machine, const WordFormat& format, int64_t groups, int64_t rows,
           int64_t k_size, int64_t columns, ScratchLayout& scratch);

  int threads() const { return threads_; }
  int64_t most_rows() const { return grid_.most_rows(); }
  int64_t words() const { return words_; }

  /// The weights have one matrix in panels for each group.
  void run(const Launch& launch, const std::int32_t* weights, Pack pack, Finish finish) const;

 private:
  TaskGrid cut_tasks(int64_t groups) const;

  const Kernels& kernels_;
  WordFormat format_;
  int64_t rows_;
  int64_t words_;
  int64_t columns_;
  int64_t row_stride_;
  int threads_;
  TaskGrid grid_;
  ScratchLayout::Piece packed_rows_;
  ScratchLayout::Piece sums_;
};

/// Packs [words, columns] into panels. `fill` writes the words of one column, which start as zeros.
void pack_word_matrix(const Machine& machine, int64_t words, int64_t columns, std::int32_t* packed,
                      FunctionRef<void(int64_t column, std::int32_t* words)> fill);

}  // namespace tenon::cpu
