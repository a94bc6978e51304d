// cuBLASLt is column-major, and a row-major matrix is its own transpose there. So output = left x
// right is asked for as output' = right' x left', with the right operand as "A".

#include "cuda/gemm/cublas.h"

#include <map>
#include <numeric>

#include "base/error.h"
#include "cuda/gemm/strided_gemm.h"

namespace tenon::cuda {
namespace {

constexpr std::uint64_t max_workspace_bytes = 32 << 20;
constexpr size_t most_kept_choices = 1024;

bool suits_blas(const Gpu& gpu, ElementType type) {
  return type != ElementType::bfloat16 || gpu.capability >= 80;
}

int data_type_of(ElementType type) {
  switch (type) {
    case ElementType::float64:
      return BlasLt::real_float64;
    case ElementType::float16:
      return BlasLt::real_float16;
    case ElementType::bfloat16:
      return BlasLt::real_bfloat16;
    default:
      return BlasLt::real_float32;
  }
}

template <typename Value>
void set(int (*setter)(void*, int, const void*, size_t), const std::shared_ptr<void>& handle,
         int attribute, Value value) {
  blas_lt().check(setter(handle.get(), attribute, static_cast<const void*>(&value), sizeof value),
                  "describe a matmul");
}

/// For a matrix that is `lines` contiguous lines of `length`.
std::shared_ptr<void> make_layout(const Gemm::Problem& problem, const Gemm::Operand& operand,
                                  int64_t lines, int64_t length, bool is_wide = false) {
  const BlasLt& api = blas_lt();
  void* created = nullptr;
  api.check(api.create_layout(&created, is_wide ? BlasLt::real_float32 : data_type_of(problem.type),
                              length, lines, operand.leading_stride),
            "describe a matrix");
  std::shared_ptr<void> layout(created, api.destroy_layout);
  if (problem.batches > 1) {
    set(api.set_layout, layout, BlasLt::layout_batch_count,
        static_cast<std::int32_t>(problem.batches));
    set(api.set_layout, layout, BlasLt::layout_batch_stride, operand.batch_stride);
  }
  return layout;
}

std::shared_ptr<void> make_preference(const Gemm::Problem& problem) {
  const BlasLt& api = blas_lt();
  void* created = nullptr;
  api.check(api.create_preference(&created), "describe a matmul");
  std::shared_ptr<void> preference(created, api.destroy_preference);
  set(api.set_preference, preference, BlasLt::preference_workspace, max_workspace_bytes);
  set(api.set_preference, preference, BlasLt::preference_reductions,
      BlasLt::reduce_in_compute_type);
  // Those of B, C and D follow.
  int attribute = BlasLt::preference_alignment_a;
  for (const Gemm::Operand& operand :
       {problem.right, problem.left, problem.output, problem.output}) {
    const int64_t batch_bytes =
        problem.batches > 1 ? operand.batch_stride * width_of(problem.type) : 0;
    set(api.set_preference, preference, attribute++,
        static_cast<std::uint32_t>(alignment_after(operand.alignment, batch_bytes)));
  }
  return preference;
}

std::shared_ptr<void> make_matmul(const Gemm::Problem& problem, bool use_tf32) {
  const BlasLt& api = blas_lt();
  const bool is_double = problem.type == ElementType::float64;
  const int compute_single = use_tf32 && problem.type == ElementType::float32
                                 ? BlasLt::compute_tf32
                                 : BlasLt::compute_float32;
  void* created = nullptr;
  api.check(api.create_matmul(&created, is_double ? BlasLt::compute_float64 : compute_single,
                              is_double ? BlasLt::real_float64 : BlasLt::real_float32),
            "describe a matmul");
  std::shared_ptr<void> matmul(created, api.destroy_matmul);
  set(api.set_matmul, matmul, BlasLt::matmul_transpose_a,
      problem.right_is_transposed ? BlasLt::transposed : BlasLt::as_stored);
  set(api.set_matmul, matmul, BlasLt::matmul_transpose_b,
      problem.left_is_transposed ? BlasLt::transposed : BlasLt::as_stored);
  const std::uint32_t epilogue =
      (problem.has_bias ? BlasLt::epilogue_bias : 0) |
      (problem.function == Gemm::Function::gelu_tanh ? BlasLt::epilogue_gelu_tanh : 0);
  set(api.set_matmul, matmul, BlasLt::matmul_epilogue,
      epilogue == 0 ? BlasLt::epilogue_plain : epilogue);
  if (problem.has_bias) {
    // The choice of a kernel reads the bias's alignment from its address. A run sets the real one.
    set(api.set_matmul, matmul, BlasLt::matmul_bias,
        static_cast<std::uintptr_t>(problem.output.alignment));
  }
  return matmul;
}

}  // namespace

struct Gemm::Chosen {
  Chosen(const Gpu& gpu, const Problem& problem)
      : blas(gpu.device.blas_handle()),
        is_double(problem.type == ElementType::float64),
        matmul(make_matmul(problem, gpu.use_tf32)),
        left(problem.left_is_transposed
                 ? make_layout(problem, problem.left, problem.k_size, problem.rows)
                 : make_layout(problem, problem.left, problem.rows, problem.k_size)),
        right(problem.right_is_transposed
                  ? make_layout(problem, problem.right, problem.columns, problem.k_size)
                  : make_layout(problem, problem.right, problem.k_size, problem.columns)),
        output(
            make_layout(problem, problem.output, problem.rows, problem.columns, problem.widens)) {
    const PhysicalDevice::Scope scope(gpu.device);
    int count = 0;
    status = blas_lt().choose(blas, matmul.get(), right.get(), left.get(), output.get(),
                              output.get(), make_preference(problem).get(), 1, &choice, &count);
    is_found = status == 0 && count > 0 && choice.status == 0;
  }

  void* blas;
  bool is_double;
  /// The bias's address is part of `matmul`, so runs take turns.
  std::mutex mutex;
  std::shared_ptr<void> matmul;
  std::shared_ptr<void> left;
  std::shared_ptr<void> right;
  std::shared_ptr<void> output;
  BlasLt::Choice choice{};
  int status = 0;
  bool is_found = false;
};

int64_t alignment_after(int64_t alignment, int64_t step_bytes) {
  return std::gcd(alignment, step_bytes);
}

std::shared_ptr<Gemm::Chosen> Gemm::choose(const Gpu& gpu, const Problem& problem) {
  using Key = std::tuple<const PhysicalDevice*, bool, Problem>;
  static std::mutex mutex;
  static auto& kept = *new std::map<Key, std::shared_ptr<Chosen>>;
  const std::lock_guard lock(mutex);
  const Key key = {&gpu.device, gpu.use_tf32, problem};
  if (const auto found = kept.find(key); found != kept.end()) {
    return found->second;
  }
  auto chosen = std::make_shared<Chosen>(gpu, problem);
  if (kept.size() == most_kept_choices) {
    kept.clear();
  }
  // A failure may come of a lack of memory, and so is tried again.
  if (chosen->status == 0) {
    kept.emplace(key, chosen);
  }
  return chosen;
}

bool Gemm::is_possible(const Gpu& gpu, const Problem& problem) {
  return suits_blas(gpu, problem.type) && choose(gpu, problem)->is_found;
}

Gemm::Gemm(const Gpu& gpu, const Problem& problem) {
  if (!suits_blas(gpu, problem.type)) {
    const auto matrix = [](const Operand& operand, bool is_inner_contiguous) {
      return StridedGemmArguments::Matrix{strided({operand.batch_stride}),
                                          is_inner_contiguous ? operand.leading_stride : 1,
                                          is_inner_contiguous ? 1 : operand.leading_stride};
    };
    strided_ = prepare_strided_gemm(
        gpu, {problem.type,
              {matrix(problem.left, !problem.left_is_transposed),
               matrix(problem.right, problem.right_is_transposed), matrix(problem.output, true),
               extents_of({problem.batches}), problem.rows, problem.k_size, problem.columns}});
    return;
  }
  chosen_ = choose(gpu, problem);
  blas_lt().check(chosen_->status, "choose a matmul kernel");
  if (!chosen_->is_found) {
    fail(ErrorCode::not_implemented, "cuBLASLt has no kernel for {} [{},{}] by [{},{}]",
         name_of(problem.type), problem.rows, problem.k_size, problem.k_size, problem.columns);
  }
}

int64_t Gemm::workspace_bytes() const {
  return chosen_ ? static_cast<int64_t>(chosen_->choice.workspace_bytes) : 0;
}

void Gemm::run(const Launch& launch, const void* left, const void* right, void* output,
               void* workspace, Addends addends) const {
  if (strided_) {
    const std::array<Address, 3> at = {
        {{const_cast<void*>(left)}, {const_cast<void*>(right)}, {output}}};
    strided_->run({{at.data(), &at[2]}, {}, launch.queue, launch.origin});
    return;
  }
  static constexpr float single_one = 1;
  static constexpr double double_one = 1;
  static constexpr double zero = 0;  // Its bytes are a float32 zero too.
  Chosen& chosen = *chosen_;
  const void* one = chosen.is_double ? static_cast<const void*>(&double_one) : &single_one;
  const bool adds = addends.residual != nullptr;
  const BlasLt& api = blas_lt();
  Stream::of(launch).call([&](void* stream) {
    std::unique_lock lock(chosen.mutex, std::defer_lock);
    if (addends.bias != nullptr) {
      lock.lock();
      set(api.set_matmul, chosen.matmul, BlasLt::matmul_bias, addends.bias);
    }
    api.check(
        api.matmul(chosen.blas, chosen.matmul.get(), one, right, chosen.right.get(), left,
                   chosen.left.get(), adds ? one : &zero, adds ? addends.residual : output,
                   chosen.output.get(), output, chosen.output.get(), chosen.choice.algorithm.data(),
                   workspace, chosen.choice.workspace_bytes, stream),
        "multiply matrices");
  });
}

}  // namespace tenon::cuda
