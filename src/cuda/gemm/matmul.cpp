// MatMul: by a kernel of Tenon's own if its weights are packed or its batch has several axes, and
// otherwise by cuBLASLt.

#include "cuda/device/steps.h"
#include "cuda/gemm/cublas.h"
#include "cuda/gemm/packing.h"
#include "cuda/gemm/strided_gemm.h"
#include "cuda/gemm/thin_gemm.h"
#include "primitives/cost.h"

namespace tenon::cuda {
namespace {

/// A CUDA grid has this many blocks along the axis that cuBLASLt uses for batches.
constexpr int64_t max_batches = 65535;
/// A call for each of a batch's outer positions pays only if it has this much to do.
constexpr int64_t least_blas_flops = int64_t{1} << 32;

Step prepare_plain(const Gpu& gpu, const Operation& operation) {
  const Layout& output = operation.output();
  Shape left = operation.inputs[0].strides;
  Shape right = operation.inputs[1].strides;
  left.back() = 0;
  const int64_t right_k_stride = std::exchange(right[right.size() - 2], 0);
  const MatMulArguments fixed{
      extents_of(output.shape),       strided(left), strided(right), nullptr,
      operation.inputs[0].extent(-1), right_k_stride};
  const Kernel kernel(gpu.device, "cuda/gemm/matmul.cu", output.type, "multiply", output.size());
  return {[=](const Launch& launch) {
    MatMulArguments arguments = fixed;
    arguments.left.data = launch.addresses.inputs[0].pointer();
    arguments.right.data = launch.addresses.inputs[1].pointer();
    arguments.output = launch.addresses.output();
    kernel.launch(launch, arguments);
  }};
}

Layout batch_axes_of(Layout layout) {
  layout.shape.resize(layout.shape.size() - 2);
  layout.strides.resize(layout.shape.size());
  return layout;
}

/// What cuBLASLt calls the activation, if it has it.
std::optional<Gemm::Function> blas_function(const Epilogue& epilogue) {
  if (!epilogue.has_activation()) {
    return Gemm::Function::none;
  }
  // Its ReLU is left out, since that turns NaN into 0.
  const bool is_gelu = !epilogue.clamps() && epilogue.function == Opcode::gelu_tanh;
  return is_gelu ? std::optional(Gemm::Function::gelu_tanh) : std::nullopt;
}

/// Runs `plain`, and then what it has left of the epilogue.
Step finish_apart(const Gpu& gpu, Step plain, const Epilogue& epilogue, const Operation& operation,
                  bool has_added) {
  const Layout& output = operation.output();
  const int64_t count = output.size();
  const Kernel kernel(gpu.device, "cuda/gemm/matmul.cu", output.type, "epilogue",
                      threads_for_lanes(output.shape, wide_lanes_for(output.type)));
  const auto run = [multiply = std::move(plain.run), kernel, count, has_added, &epilogue,
                    &output](const Launch& launch) {
    multiply(launch);
    const Addresses at = launch.addresses;
    kernel.launch(
        launch,
        EpilogueArguments{at.output(), has_added ? nullptr : at.input(Epilogue::bias),
                          has_added ? nullptr : at.input(Epilogue::residual), count,
                          output.extent(-1), epilogue.low, epilogue.high, activation_of(epilogue)});
  };
  return {run, plain.scratch_bytes};
}

/// For one matrix; nothing if cuBLASLt cannot add the bias and the residual itself.
std::optional<Step> prepare_with_addends(const Gpu& gpu, Gemm::Problem problem,
                                         const Epilogue& epilogue, const Operation& operation) {
  // Its GELU is too rough for a float32 result.
  const std::optional<Gemm::Function> function =
      is_half(problem.type) || !epilogue.has_activation() ? blas_function(epilogue) : std::nullopt;
  problem.has_bias = operation.inputs[Epilogue::bias].is_present();
  problem.function = function.value_or(Gemm::Function::none);
  problem.output.alignment = alignment_of_results(operation);
  if (problem.output.alignment < 16 || !Gemm::is_possible(gpu, problem)) {
    return std::nullopt;
  }
  const Gemm gemm(gpu, problem);
  const auto run = [gemm](const Launch& launch) {
    const Addresses at = launch.addresses;
    gemm.run(launch, at.input(0), at.input(1), at.output(), launch.scratch.pointer(),
             {at.input(Epilogue::bias), at.input(Epilogue::residual)});
  };
  const Step step{run, gemm.workspace_bytes()};
  return function ? step : finish_apart(gpu, step, epilogue, operation, true);
}

using Batches = std::array<Layout, 3>;

Batches batches_of(const Operation& operation) {
  Batches batches = {batch_axes_of(operation.inputs[0]), batch_axes_of(operation.inputs[1]),
                     batch_axes_of(operation.output())};
  merge_axes({batches.data(), &batches[1], &batches[2]});
  return batches;
}

/// For `at_once` matrices along the innermost batch axis.
Gemm::Problem problem_of(const Operation& operation, const Batches& batches, int64_t at_once) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  const Layout& output = operation.output();
  const int64_t width = width_of(output.type);
  const auto operand = [&](const Layout& batch, int64_t leading_stride) {
    int64_t alignment = batch.alignment;
    for (int64_t axis = 0; axis < batch.rank(); ++axis) {
      alignment =
          alignment_after(alignment, batch.shape[axis] > 1 ? batch.strides[axis] * width : 0);
    }
    return Gemm::Operand{leading_stride, batch.stride(-1), alignment};
  };
  const bool is_packed = right.packing == by_column;
  const bool transposed = is_packed || right.stride(-1) != 1;
  Gemm::Problem problem{
      output.type,
      at_once,
      left.extent(-2),
      left.extent(-1),
      right.extent(-1),
      transposed,
      operand(batches[0], left.stride(left.stride(-1) != 1 ? -1 : -2)),
      operand(batches[1], is_packed ? left.extent(-1) : right.stride(transposed ? -1 : -2)),
      operand(batches[2], output.extent(-1))};
  problem.left_is_transposed = left.stride(-1) != 1;
  return problem;
}

StridedGemm strided_problem_of(const Operation& operation, const Batches& batches) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  return {left.type,
          {{strided(batches[0].strides), left.stride(-2), left.stride(-1)},
           {strided(batches[1].strides), right.stride(-1), right.stride(-2)},
           {strided(batches[2].strides), right.extent(-1), 1},
           extents_of(batches[0].shape),
           left.extent(-2),
           left.extent(-1),
           right.extent(-1)}};
}

/// cuBLASLt takes the innermost batch axis, in pieces if it is very long; a loop takes the others.
Step prepare_blas(const Gpu& gpu, const Epilogue& epilogue, const Operation& operation) {
  const int64_t width = width_of(operation.output().type);
  const Batches batches = batches_of(operation);
  if (operation.output().rank() > 3) {
    // Loaded whatever the batch, which may have fewer axes in this run than in the next.
    Step strided = prepare_strided_gemm(gpu, strided_problem_of(operation, batches));
    const int64_t calls = batches[0].size() / batches[0].extent(-1);
    if (calls > 1 && flops_of(operation) / calls < least_blas_flops) {
      return with_epilogue(gpu, std::move(strided), epilogue, operation);
    }
  }
  const bool runs_forwards = batches[0].stride(-1) >= 0 && batches[1].stride(-1) >= 0;
  const int64_t length = batches[0].extent(-1);
  const int64_t at_once = runs_forwards ? std::min(length, max_batches) : 1;

  Gemm::Problem problem = problem_of(operation, batches, at_once);
  if (batches[0].size() == 1) {
    if (std::optional<Step> step = prepare_with_addends(gpu, problem, epilogue, operation)) {
      return std::move(*step);
    }
  }
  const Gemm whole(gpu, problem);
  problem.batches = length % at_once;
  const Gemm rest = problem.batches == 0 ? whole : Gemm(gpu, problem);

  const auto run = [=](const Launch& launch) {
    for (int64_t line = 0; line < batches[0].size(); line += length) {
      for (int64_t first = 0; first < length; first += at_once) {
        const auto offset = [&](const Layout& batch) {
          return batch.offset_at(line + first, batch.rank()) * width;
        };
        const Gemm& gemm = first + at_once <= length ? whole : rest;
        gemm.run(launch, launch.addresses.input<std::byte>(0) + offset(batches[0]),
                 launch.addresses.input<std::byte>(1) + offset(batches[1]),
                 launch.addresses.output<std::byte>() + offset(batches[2]),
                 launch.scratch.pointer());
      }
    }
  };
  return with_epilogue(gpu, {run, std::max(whole.workspace_bytes(), rest.workspace_bytes())},
                       epilogue, operation);
}

/// Nothing unless its weights are packed, and a kernel of Tenon's own takes them.
std::optional<TiledGemm> as_tiled(const Gpu& gpu, const Operation& operation) {
  const Epilogue& epilogue = std::get<MatMul>(operation.primitive).epilogue;
  const Layout& left = operation.inputs[0];
  const Layout& output = operation.output();
  constexpr int64_t most_size = int64_t{1} << 30;
  if (operation.inputs[1].packing != by_column || output.rank() != 2 || !pixel_pitch(left) ||
      !has_even_results(operation) ||
      std::max({output.extent(-2), output.extent(-1), left.extent(-1)}) >= most_size) {
    return std::nullopt;
  }
  const GemmShape shape{static_cast<int>(output.extent(-2)),
                        static_cast<int>(output.extent(-1)),
                        static_cast<int>(left.extent(-1)),
                        1,
                        1,
                        {}};
  const TiledGemm gemm{output.type, shape,
                       epilogue,    pitches_of(operation, left.stride(-2)),
                       true,        std::min(left.alignment, alignment_of_results(operation))};
  const bool suits = suits_thin_gemm(gpu, gemm, left) || suits_hopper_gemm(gpu, gemm);
  return suits ? std::optional(gemm) : std::nullopt;
}

}  // namespace

Activation activation_of(const Epilogue& epilogue) {
  constexpr int shift = static_cast<int>(Opcode::tanh) - static_cast<int>(Activation::tanh);
  static_assert(static_cast<int>(Opcode::gelu_tanh) - shift ==
                static_cast<int>(Activation::gelu_tanh));
  return epilogue.function ? static_cast<Activation>(static_cast<int>(*epilogue.function) - shift)
                           : Activation::none;
}

Step with_epilogue(const Gpu& gpu, Step plain, const Epilogue& epilogue,
                   const Operation& operation) {
  if (!epilogue.has_activation() && !operation.inputs[Epilogue::bias].is_present() &&
      !operation.inputs[Epilogue::residual].is_present()) {
    return plain;
  }
  return finish_apart(gpu, std::move(plain), epilogue, operation, false);
}

std::optional<Step> join_widened_matmul(const Gpu& gpu, std::span<const Link> chain) {
  const Operation& first = *chain[0].operation;
  const Operation& next = *chain[1].operation;
  const auto* matmul = std::get_if<MatMul>(&first.primitive);
  const auto* cast = std::get_if<Elementwise>(&next.primitive);
  const auto is_plain = [&] {
    return !matmul->epilogue.has_activation() && !first.inputs[Epilogue::bias].is_present() &&
           !first.inputs[Epilogue::residual].is_present() && first.inputs[1].packing == 0 &&
           first.output().rank() == 2 && first.inputs[0].extent(-1) > 0;
  };
  if (matmul == nullptr || cast == nullptr || chain[0].has_other_readers || !is_plain() ||
      !is_half(first.output().type) || next.output().type != ElementType::float32 ||
      !next.output().is_row_major() || cast->program->instructions.size() != 2 ||
      cast->program->instructions[1].opcode != Opcode::cast) {
    return std::nullopt;
  }
  Gemm::Problem problem = problem_of(first, batches_of(first), 1);
  problem.widens = true;
  // That of a gradient has its left operand transposed. Any other is rounded, as the file says.
  if (!problem.left_is_transposed || !Gemm::is_possible(gpu, problem)) {
    return std::nullopt;
  }
  const Gemm gemm(gpu, problem);
  const auto run = [gemm, &first, &next](const Launch& launch) {
    const Addresses at = launch.addresses;
    gemm.run(launch, at.input(0), at.input(1), addresses_after(first, next, at).output(),
             launch.scratch.pointer());
  };
  return Step{.run = run, .scratch_bytes = gemm.workspace_bytes(), .operation_count = 2};
}

bool matmul_takes_strides(const Gpu& gpu, const Operation& operation) {
  return as_tiled(gpu, operation).has_value();
}

Step prepare(const Gpu& gpu, const MatMul& matmul, const Operation& operation) {
  if (const std::optional<TiledGemm> gemm = as_tiled(gpu, operation)) {
    const Layout& left = operation.inputs[0];
    const GemmRun run = suits_thin_gemm(gpu, *gemm, left)
                            ? prepare_thin_gemm(gpu, *gemm, left, left.extent(-1))
                            : prepare_hopper_gemm(gpu, *gemm);
    return {
        [run](const Launch& launch) { run(launch, launch.addresses, launch.addresses.input(0)); }};
  }
  if (is_float(operation.output().type) && operation.inputs[0].extent(-1) > 0) {
    return prepare_blas(gpu, matmul.epilogue, operation);
  }
  return with_epilogue(gpu, prepare_plain(gpu, operation), matmul.epilogue, operation);
}

}  // namespace tenon::cuda
