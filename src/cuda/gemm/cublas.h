#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// A batch of evenly spaced row-major GEMMs, run by cuBLASLt. Sums are kept in float32 or
/// wider, also where cuBLASLt splits them. strided_gemm.cu takes bfloat16 on a GPU before sm_80.
class Gemm {
 public:
  struct Operand {
    /// Between rows, or between columns if it is transposed.
    int64_t leading_stride;
    int64_t batch_stride = 0;
    /// What every address that it is run on is a multiple of, in bytes.
    int64_t alignment;

    auto operator<=>(const Operand&) const = default;
  };
  enum class Function : std::uint8_t { none, gelu_tanh };
  struct Problem {
    ElementType type;
    int64_t batches;
    int64_t rows;
    int64_t k_size;
    int64_t columns;
    bool right_is_transposed;
    Operand left;
    Operand right;
    /// A residual is laid out like it.
    Operand output;
    /// The result is function(GEMM + bias + residual). A bias is aligned as the output is.
    bool has_bias = false;
    Function function = Function::none;
    bool left_is_transposed = false;
    /// The output is float32, whatever `type` is.
    bool widens = false;

    auto operator<=>(const Problem&) const = default;
  };
  struct Addends {
    const void* bias;
    const void* residual;
  };

  /// Throws if cuBLASLt has no kernel for it. Addends, a function and `widens` need is_possible().
  Gemm(const Gpu& gpu, const Problem& problem);
  static bool is_possible(const Gpu& gpu, const Problem& problem);

  int64_t workspace_bytes() const;

  void run(const Launch& launch, const void* left, const void* right, void* output, void* workspace,
           Addends addends = {}) const;

 private:
  struct Chosen;

  /// Choosing takes long, and a model repeats its GEMMs, so recent choices are kept.
  static std::shared_ptr<Chosen> choose(const Gpu& gpu, const Problem& problem);

  /// One of these two is set.
  std::shared_ptr<Chosen> chosen_;
  std::optional<Step> strided_;
};

/// What is left of an alignment after any number of steps of this many bytes.
int64_t alignment_after(int64_t alignment, int64_t step_bytes);

}  // namespace tenon::cuda
