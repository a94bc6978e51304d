// Which attention suits flash_small.cu.

#include "cuda/attention/attention.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int oldest_capability = 80;
constexpr int most_head_size = 64;
/// With so small a head the exponentials take the time, and wgmma gains nothing.
constexpr int small_head_size = 32;

}  // namespace

std::string small_attention_source(const AttentionForm& form) {
  return definitions_of(form) + module_source("cuda/attention/flash_small.cu", form.type);
}

std::optional<Step> prepare_small_attention(const Gpu& gpu, const AttentionForm& form,
                                            const AttentionArguments& fixed) {
  if (gpu.capability < oldest_capability || form.hides_keys ||
      std::max(form.head_size, form.value_head_size) > most_head_size) {
    return std::nullopt;
  }
  const SmallTiling tiling{fixed.heads, fixed.group,
                           static_cast<int>(ceil_div(fixed.queries, small_tile_queries))};
  const int tiles = fixed.batches * fixed.heads * tiling.query_tiles.value;
  const Kernel kernel(
      gpu.device, small_attention_source(form), "attend",
      Grid{tiles, warp_kernel_threads,
           warp_kernel_shared_bytes(form.head_size, form.value_head_size, 2, false)});
  // The other kernels split long keys among blocks.
  const bool fills_gpu = tiles >= gpu.device.multiprocessors() && fixed.queries >= warp_rows;
  if (fixed.keys > chunk_keys && (!fills_gpu || form.head_size > small_head_size)) {
    return std::nullopt;
  }
  return Step{[=](const Launch& launch) { kernel.launch(launch, bind(fixed, launch), tiling); }};
}

}  // namespace tenon::cuda
