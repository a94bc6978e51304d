// cuBLASLt is column-major, and a row-major matrix is its own transpose there. So output = left x
// right is asked for as output' = right' x left', with the right operand as "A".

#include "cuda/gemm.h"

#include <numeric>

#include "base/error.h"

namespace tenon::cuda {
namespace {

// The numbers of cublasLt.h, cublas_api.h and library_types.h.
constexpr int real_float32 = 0;
constexpr int real_float64 = 1;
constexpr int real_float16 = 2;
constexpr int real_bfloat16 = 14;
constexpr int compute_float32 = 68;
constexpr int compute_float64 = 70;
constexpr int compute_tf32 = 77;
constexpr int matmul_transpose_a = 3;
constexpr int layout_batch_count = 5;
constexpr int layout_batch_stride = 6;
constexpr int preference_workspace = 1;
constexpr int preference_reductions = 3;
constexpr int preference_alignment_a = 5;  // Those of B, C and D follow.
constexpr std::uint32_t reduce_in_compute_type = 2;

constexpr std::uint64_t max_workspace_bytes = 32 << 20;

int data_type_of(ElementType type) {
  switch (type) {
    case ElementType::float64:
      return real_float64;
    case ElementType::float16:
      return real_float16;
    case ElementType::bfloat16:
      return real_bfloat16;
    default:
      return real_float32;
  }
}

template <typename Value>
void set(int (*setter)(void*, int, const void*, size_t), const std::shared_ptr<void>& handle,
         int attribute, Value value) {
  blas_lt().check(setter(handle.get(), attribute, &value, sizeof value), "describe a matmul");
}

/// For a matrix that is `lines` contiguous lines of `length`.
std::shared_ptr<void> make_layout(const Gemm::Problem& problem, const Gemm::Operand& operand,
                                  int64_t lines, int64_t length) {
  const BlasLt& api = blas_lt();
  void* created = nullptr;
  api.check(api.create_layout(&created, data_type_of(problem.type), length, lines,
                              operand.leading_stride),
            "describe a matrix");
  std::shared_ptr<void> layout(created, api.destroy_layout);
  if (problem.batches > 1) {
    set(api.set_layout, layout, layout_batch_count, static_cast<std::int32_t>(problem.batches));
    set(api.set_layout, layout, layout_batch_stride, operand.batch_stride);
  }
  return layout;
}

std::shared_ptr<void> make_preference(const Gemm::Problem& problem) {
  const BlasLt& api = blas_lt();
  void* created = nullptr;
  api.check(api.create_preference(&created), "describe a matmul");
  std::shared_ptr<void> preference(created, api.destroy_preference);
  set(api.set_preference, preference, preference_workspace, max_workspace_bytes);
  set(api.set_preference, preference, preference_reductions, reduce_in_compute_type);
  int attribute = preference_alignment_a;
  for (const Gemm::Operand& operand :
       {problem.right, problem.left, problem.output, problem.output}) {
    const int64_t batch_bytes =
        problem.batches > 1 ? operand.batch_stride * width_of(problem.type) : 0;
    set(api.set_preference, preference, attribute++,
        static_cast<std::uint32_t>(alignment_after(operand.alignment, batch_bytes)));
  }
  return preference;
}

}  // namespace

int64_t alignment_after(int64_t alignment, int64_t step_bytes) {
  return std::gcd(alignment, step_bytes);
}

Gemm::Gemm(const Gpu& gpu, const Problem& problem)
    : blas_(gpu.card.blas_handle()),
      is_double_(problem.type == ElementType::float64),
      left_(make_layout(problem, problem.left, problem.rows, problem.depth)),
      right_(problem.right_is_transposed
                 ? make_layout(problem, problem.right, problem.columns, problem.depth)
                 : make_layout(problem, problem.right, problem.depth, problem.columns)),
      output_(make_layout(problem, problem.output, problem.rows, problem.columns)) {
  const BlasLt& api = blas_lt();
  const Card::Scope scope(gpu.card);
  const int compute_single =
      gpu.use_tf32 && problem.type == ElementType::float32 ? compute_tf32 : compute_float32;
  void* created = nullptr;
  api.check(api.create_matmul(&created, is_double_ ? compute_float64 : compute_single,
                              is_double_ ? real_float64 : real_float32),
            "describe a matmul");
  matmul_.reset(created, api.destroy_matmul);
  set(api.set_matmul, matmul_, matmul_transpose_a,
      std::int32_t{problem.right_is_transposed ? 1 : 0});

  int found = 0;
  api.check(api.choose(blas_, matmul_.get(), right_.get(), left_.get(), output_.get(),
                       output_.get(), make_preference(problem).get(), 1, &choice_, &found),
            "choose a matmul kernel");
  if (found == 0) {
    fail(ErrorCode::not_implemented, "cuBLASLt has no kernel for {} [{},{}] by [{},{}]",
         name_of(problem.type), problem.rows, problem.depth, problem.depth, problem.columns);
  }
}

void Gemm::run(const Launch& launch, const void* left, const void* right, void* output,
               void* workspace) const {
  static constexpr float single_one = 1;
  static constexpr double double_one = 1;
  static constexpr double zero = 0;  // Its bytes are a float32 zero too.
  const void* one = is_double_ ? static_cast<const void*>(&double_one) : &single_one;
  const BlasLt& api = blas_lt();
  api.check(api.matmul(blas_, matmul_.get(), one, right, right_.get(), left, left_.get(), &zero,
                       output, output_.get(), output, output_.get(), choice_.algorithm.data(),
                       workspace, choice_.workspace_bytes, Stream::of(launch).handle()),
            "multiply matrices");
}

}  // namespace tenon::cuda
