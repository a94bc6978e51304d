#include "base/error.h"
#include "cuda/attention/attention.h"
#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"
#include "cuda/training/training_parameters.h"
#include "primitives/dropout.h"

namespace tenon::cuda {
namespace {

using Arguments = FlashTrainingArguments;
using Input = Attention::Input;

bool has_training_kernels(const Gpu& gpu, const Attention& attention, const Operation& operation) {
  const Layout& query = operation.inputs[Input::query];
  const int64_t keys = operation.inputs[Input::key].shape[2];
  return is_plain_training(attention, operation) && gpu.capability >= flash_training_capability &&
         training_head_size(query.type, query.shape[3]) == query.shape[3] && query.size() > 0 &&
         keys > 0 &&
         std::max(query.size(), operation.inputs[Input::key].size()) / query.shape[3] <
             max_small_count;
}

Heads rows_at(const Layout& layout, void* data) {
  return layout.is_present() ? Heads{data, layout.strides[0], layout.strides[1], layout.strides[2]}
                             : Heads{};
}

bool has_whole_pieces(const Layout& mask) {
  const auto is_whole = [&](int64_t count) { return count * width_of(mask.type) % 16 == 0; };
  return mask.is_present() && mask.alignment >= 16 && is_whole(mask.shape[3]) &&
         std::ranges::all_of(std::span(mask.strides).first(3), is_whole);
}

/// All that both passes have.
Arguments arguments_of(const Attention& attention, const Operation& operation, Addresses at) {
  const auto input = [&](size_t index) {
    return rows_at(operation.inputs[index], at.inputs[index].pointer());
  };
  const Layout& query = operation.inputs[Input::query];
  Arguments a{};
  a.query = input(Input::query);
  a.key = input(Input::key);
  a.value = input(Input::value);
  a.mask = input(Input::mask);
  a.row_keys = at.input<unsigned>(Input::row_keys);
  a.column_keys = at.input<unsigned>(Input::column_keys);
  a.heads = static_cast<int>(query.shape[1]);
  a.queries = static_cast<int>(query.shape[2]);
  a.keys = static_cast<int>(operation.inputs[Input::key].shape[2]);
  a.scale = attention.scale;
  a.is_causal = attention.is_causal();
  a.mask_is_aligned = has_whole_pieces(operation.inputs[Input::mask]);
  a.first_multiplier = first_dropout_multiplier;
  a.second_multiplier = second_dropout_multiplier;
  a.shift = dropout_shift;
  a.threshold = dropout_threshold(attention.dropout_ratio);
  a.kept_factor = attention.dropout_ratio < 1 ? 1 / (1 - attention.dropout_ratio) : 0;
  return a;
}

/// It has a block for each tile of the positions of input `owned`.
Kernel load(const Gpu& gpu, const Operation& operation, const char* name, size_t owned) {
  const Layout& rows = operation.inputs[owned];
  const auto head_size = static_cast<int>(rows.shape[3]);
  const bool is_masked = operation.inputs[Input::mask].is_present();
  const int64_t blocks = rows.shape[0] * rows.shape[1] * ceil_div(rows.shape[2], own_positions);
  return {gpu.device,
          flash_training_source(rows.type, head_size, is_masked,
                                operation.inputs[Input::row_keys].is_present(), gpu.use_tf32),
          name,
          Grid{static_cast<int>(blocks), flash_training_threads,
               2 * flash_training_stage_bytes(head_size, static_cast<int>(width_of(rows.type)),
                                              is_masked)}};
}

}  // namespace

int64_t training_head_size(ElementType type, int64_t head_size) {
  for (const int64_t kernel_head_size : {32, 64, 128}) {
    if ((is_half(type) || type == ElementType::float32) && head_size <= kernel_head_size) {
      return kernel_head_size;
    }
  }
  return 0;
}

std::string flash_training_source(ElementType type, int head_size, bool is_masked, bool drops,
                                  bool uses_tf32) {
  return fmt::format("#define HEAD_SIZE {}\n#define MASKED {}\n#define DROPS {}\n{}{}", head_size,
                     int{is_masked}, int{drops},
                     uses_tf32 && !is_half(type) ? "#define ROUNDS\n" : "",
                     module_source("cuda/attention/flash_training.cu", type));
}

bool has_kernel(const Gpu& gpu, const Attention& attention, const Operation& operation) {
  return !is_for_training(operation) || has_training_kernels(gpu, attention, operation);
}

bool has_kernel(const Gpu& gpu, const AttentionGradient& gradient, const Operation& operation) {
  return has_training_kernels(gpu, gradient.forward, operation);
}

Step prepare_for_training(const Gpu& gpu, const Attention& attention, const Operation& operation) {
  const Kernel kernel = load(gpu, operation, "attend", Input::query);
  return {[=, &operation](const Launch& launch) {
    Arguments a = arguments_of(attention, operation, launch.addresses);
    a.result = rows_at(operation.output(), launch.addresses.output());
    a.log_sums = launch.addresses.output<float>(1);
    kernel.launch(launch, a);
  }};
}

Step prepare(const Gpu& gpu, const AttentionGradient& gradient, const Operation& operation) {
  const Kernel of_queries = load(gpu, operation, "query_gradient", Input::query);
  const Kernel of_keys = load(gpu, operation, "key_gradients", Input::key);
  const auto run = [=, &operation](const Launch& launch) {
    const Addresses at = launch.addresses;
    const auto input = [&](size_t index) {
      return rows_at(operation.inputs[index], at.inputs[index].pointer());
    };
    const auto output = [&](size_t index) {
      return rows_at(operation.outputs[index], at.outputs[index].pointer());
    };
    Arguments a = arguments_of(gradient.forward, operation, at);
    a.result = input(AttentionGradient::result);
    a.result_gradient = input(AttentionGradient::result_gradient);
    a.log_sums = static_cast<float*>(at.inputs[AttentionGradient::log_sums].pointer());
    a.shifts = launch.scratch.pointer<float>();
    a.of_query = output(Input::query);
    a.of_key = output(Input::key);
    a.of_value = output(Input::value);
    of_queries.launch(launch, a);
    of_keys.launch(launch, a);
  };
  return {run, operation.inputs[AttentionGradient::log_sums].size() * int64_t{sizeof(float)}};
}

}  // namespace tenon::cuda
