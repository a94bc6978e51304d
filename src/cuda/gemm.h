#pragma once

#include "cuda/kernel.h"

namespace tenon::cuda {

/// A batch of evenly spaced row-major matrix products, run by cuBLASLt. Sums are kept in float32 or
/// wider, also where cuBLASLt splits them.
class Gemm {
 public:
  struct Operand {
    /// Between rows, or between columns if it is transposed.
    int64_t leading_stride;
    int64_t batch_stride = 0;
    /// What every address that it is run on is a multiple of, in bytes.
    int64_t alignment;
  };
  struct Problem {
    ElementType type;
    int64_t batches;
    int64_t rows;
    int64_t depth;
    int64_t columns;
    bool right_is_transposed;
    Operand left;
    Operand right;
    Operand output;
  };

  Gemm(const Gpu& gpu, const Problem& problem);

  int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspace_bytes); }

  void run(const Launch& launch, const void* left, const void* right, void* output,
           void* workspace) const;

 private:
  using Handle = std::shared_ptr<void>;

  void* blas_;
  bool is_double_;
  Handle matmul_;
  Handle left_;
  Handle right_;
  Handle output_;
  BlasLt::Choice choice_{};
};

/// What is left of an alignment after any number of steps of this many bytes.
int64_t alignment_after(int64_t alignment, int64_t step_bytes);

}  // namespace tenon::cuda
