#pragma once

#include "cuda/jit/kernel.h"
#include "cuda/reduce/sort_parameters.h"

namespace tenon::cuda {

/// The passes of a Sort, for that primitive and for the steps that group their work by a key.
class Sorter {
 public:
  /// With `bits`, the elements are integers that differ in their lowest so many.
  Sorter(const Gpu& gpu, const Sort& sort, ElementType type, int64_t rows, int64_t length,
         int64_t count, std::optional<int> bits = std::nullopt);

  int64_t scratch_bytes() const { return 2 * list_bytes_ + count_bytes_; }

  void run(const Launch& launch, const void* elements, Index* positions, void* scratch) const;

 private:
  struct Pass {
    Kernel kernel;
    SortArguments arguments;
  };

  void plan_runs(const Gpu& gpu, const Kernel& sorting, const Kernel& selecting, SortArguments a,
                 int64_t count);
  void run_radix(const Launch& launch, const void* elements, Index* positions, void* scratch) const;

  std::vector<Pass> run_passes_;
  /// Those of one pass.
  std::vector<Kernel> radix_kernels_;
  /// Of the first pass.
  RadixArguments radix_{};
  int end_bit_ = 0;
  /// Of each of the two buffers that the passes write in turn.
  int64_t list_bytes_ = 0;
  int64_t count_bytes_ = 0;
};

}  // namespace tenon::cuda
