// The arguments of linear_attention.cu, and which of its kernels runs.

#include "cuda/attention/linear_attention_parameters.h"
#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"

namespace tenon::cuda {
namespace {

LinearAttentionArguments arguments_of(const LinearAttention& attention,
                                      const Operation& operation) {
  const Shape& state = operation.inputs[LinearAttention::state].shape;
  const Layout& gate = operation.inputs[LinearAttention::gate];
  LinearAttentionArguments a{};
  a.batch = state[0];
  a.heads = state[1];
  a.head_size = state[2];
  a.columns = state[3];
  a.tokens = operation.output().shape[1];
  a.output_heads = operation.output().shape[2];
  a.query_heads = operation.inputs[LinearAttention::query].shape[2];
  a.key_heads = operation.inputs[LinearAttention::key].shape[2];
  a.gate_width = gate.is_present() ? gate.shape[3] : 0;
  a.scale = attention.scale;
  return a;
}

/// The first kernel that can hold the head size. All are loaded, since another shape may need them.
Kernel kernel_for(const Gpu& gpu, const LinearAttentionArguments& a) {
  const std::string source =
      module_source("cuda/attention/linear_attention.cu", ElementType::float32);
  const int64_t threads = a.batch * a.heads * a.columns * column_lanes;
  const Grid grid{looping_blocks(gpu, ceil_div(threads, linear_attention_threads)),
                  linear_attention_threads, 0};
  Kernel chosen(gpu.device, source, "attend_any", grid);
  for (const auto& [name, head_size] :
       {std::pair("attend_deep", deep_head_size), std::pair("attend_middle", middle_head_size),
        std::pair("attend_shallow", shallow_head_size)}) {
    const Kernel kernel(gpu.device, source, name, grid);
    if (a.head_size <= head_size) {
      chosen = kernel;
    }
  }
  return chosen;
}

}  // namespace

Step prepare(const Gpu& gpu, const LinearAttention& attention, const Operation& operation) {
  const LinearAttentionArguments fixed = arguments_of(attention, operation);
  return {[fixed, kernel = kernel_for(gpu, fixed)](const Launch& launch) {
    const Addresses at = launch.addresses;
    LinearAttentionArguments arguments = fixed;
    arguments.query = at.input<float>(LinearAttention::query);
    arguments.key = at.input<float>(LinearAttention::key);
    arguments.value = at.input<float>(LinearAttention::value);
    arguments.first_state = at.input<float>(LinearAttention::state);
    arguments.gate = at.input<float>(LinearAttention::gate);
    arguments.rate = at.input<float>(LinearAttention::rate);
    arguments.output = at.output<float>(0);
    arguments.last_state = at.output<float>(1);
    arguments.all_states = at.output<float>(2);
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
