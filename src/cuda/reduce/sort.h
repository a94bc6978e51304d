#pragma once

#include "cuda/jit/kernel.h"
#include "cuda/reduce/sort_parameters.h"

namespace tenon::cuda {

/// The passes of a Sort, for that primitive and for the steps that group their work by a key.
class Sorter {
 public:
  Sorter(const Gpu& gpu, const Sort& sort, ElementType type, int64_t rows, int64_t length,
         int64_t count);

  int64_t scratch_bytes() const { return 2 * list_size_ * int64_t{sizeof(Index)}; }

  void run(const Launch& launch, const void* elements, Index* positions, void* scratch) const;

 private:
  struct Pass {
    Kernel kernel;
    SortArguments arguments;
  };

  std::vector<Pass> passes_;
  /// Of each of the two buffers that the passes write in turn.
  int64_t list_size_ = 0;
};

}  // namespace tenon::cuda
