// Cuts float32 attention into tiles for flash_float.cu.

#include "base/error.h"
#include "cuda/attention/attention.h"
#include "cuda/attention/flash_float_parameters.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int oldest_tf32_capability = 80;
constexpr std::array capacities = {256, 128, 64, 32};
/// Walking this many chunks takes no longer than a merge would add.
constexpr int64_t few_chunks = 4;
constexpr int64_t blocks_per_multiprocessor = 2;

int splits_for(const Gpu& gpu, int64_t tiles, int64_t keys) {
  const int64_t chunks = ceil_div(keys, float_chunk_keys);
  const int64_t most_splits = blocks_per_multiprocessor * gpu.device.multiprocessors() / tiles;
  return chunks <= few_chunks ? 1
                              : static_cast<int>(std::clamp<int64_t>(std::min(most_splits, chunks),
                                                                     1, warp_threads));
}

}  // namespace

std::string float_attention_source(bool uses_tf32) {
  return fmt::format("#define USES_TF32 {}\n{}", uses_tf32 ? 1 : 0,
                     module_source("cuda/attention/flash_float.cu", ElementType::float32));
}

std::optional<Step> prepare_float_attention(const Gpu& gpu, const AttentionArguments& fixed,
                                            bool is_aligned) {
  const bool uses_tf32 = gpu.use_tf32 && gpu.capability >= oldest_tf32_capability;
  const std::string source = float_attention_source(uses_tf32);
  std::optional<Kernel> chosen;
  for (const int capacity : capacities) {
    const int shared_bytes = float_shared_bytes(capacity, uses_tf32);
    if (shared_bytes > gpu.device.shared_bytes()) {
      continue;
    }
    const Kernel kernel(gpu.device, source, fmt::format("attend_{}", capacity).c_str(),
                        Grid{1, float_tile_threads, shared_bytes});
    if (std::max(fixed.head_size, std::min(fixed.value_head_size, float_most_columns)) <=
        capacity) {
      chosen = kernel;
    }
  }
  const int64_t rows = int64_t{fixed.batches} * fixed.heads * fixed.queries;
  const Kernel merge(gpu.device, source, "merge",
                     rows * round_up(fixed.value_head_size, warp_threads));

  const int64_t group_rows = int64_t{fixed.group} * fixed.queries;
  const int64_t row_tiles = ceil_div(group_rows, float_tile_rows);
  const int64_t parts = ceil_div(fixed.value_head_size, float_most_columns);
  const int64_t tiles = rows / group_rows * row_tiles * parts;
  if (!chosen || std::max(tiles, group_rows) >= far_away) {
    return std::nullopt;
  }
  const int splits = splits_for(gpu, tiles, fixed.keys);
  const FloatTiling tiling{
      fixed.group, static_cast<int>(row_tiles), static_cast<int>(parts), splits, nullptr,
      is_aligned};
  const Kernel attend = chosen->with_blocks(static_cast<int>(tiles) * splits);
  const auto run = [=](const Launch& launch) {
    const AttentionArguments arguments = bind(fixed, launch);
    FloatTiling bound = tiling;
    bound.partials = launch.scratch.pointer<float>();
    attend.launch(launch, arguments, bound);
    if (splits > 1) {
      merge.launch(launch, arguments, bound);
    }
  };
  const int64_t partials = splits == 1 ? 0 : rows * splits;
  return Step{run, partials * (fixed.value_head_size + partial_extras) * int64_t{sizeof(float)}};
}

}  // namespace tenon::cuda
