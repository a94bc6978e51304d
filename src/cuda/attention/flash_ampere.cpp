// Cuts attention into tiles for flash_ampere.cu.

#include "base/error.h"
#include "cuda/attention/attention.h"
#include "cuda/driver/stream.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int ampere_capability = 80;
constexpr int block_warps = warp_kernel_threads / warp_threads;
/// What Sightings has bits for.
constexpr int max_row_kinds = 16;
constexpr int max_splits = 64;
constexpr int few_keys = 256;
/// For one block. Beyond this, what the lists leave out repays the wait for them.
constexpr int most_hurried_chunks = 5;

/// Tiles of `rows` rows, with as many heads of a group as fit.
WarpTiling tiling_of(const AttentionArguments& a, bool is_sparse, int rows) {
  // The heads of a group may have different layouts. In a long prompt, walking their union would
  // cost more than sharing the keys saves.
  int heads = is_sparse && a.queries > chunk_keys ? 1 : std::min(a.group, rows);
  const auto row_kinds = [&] {
    const int queries = std::min(rows / heads, a.queries);
    return heads * (1 + ceil_div(queries - 1, int64_t{1} << a.block_shift));
  };
  while (a.group % heads != 0 || (is_sparse && row_kinds() > max_row_kinds)) {
    --heads;
  }
  const int queries = rows / heads;
  const auto query_tiles = static_cast<int>(ceil_div(a.queries, queries));
  return {a.heads, a.group, heads, queries, query_tiles, 1, nullptr, nullptr};
}

int tile_count(const AttentionArguments& a, const WarpTiling& tiling) {
  return a.batches * a.heads / tiling.tile_heads * tiling.query_tiles.value;
}

/// One block on each multiprocessor reads memory best, if that leaves few of them idle.
int splits_for(int tiles, int multiprocessors) {
  const int single = multiprocessors / tiles;
  const bool fills_gpu = 8 * single * tiles >= 7 * multiprocessors;
  const int splits = fills_gpu ? single : 2 * multiprocessors / tiles;
  return tiles > Stream::counter_count ? 1 : std::clamp(splits, 1, max_splits);
}

}  // namespace

std::string warp_attention_source(const AttentionForm& form, const WarpVariant& variant) {
  return fmt::format("{}#define ROW_WARPS {}\n#define STAGES {}\n#define HURRIED {}\n{}",
                     definitions_of(form), variant.row_warps, variant.stages, variant.is_hurried,
                     module_source("cuda/attention/flash_ampere.cu", form.type));
}

std::optional<Step> prepare_warp_attention(const Gpu& gpu, const AttentionForm& form,
                                           const AttentionArguments& fixed) {
  const auto shared_bytes = [&](int stages) {
    return warp_kernel_shared_bytes(form.head_size, form.value_head_size, stages, form.is_sparse);
  };
  if (gpu.capability < ampere_capability || shared_bytes(2) > gpu.device.shared_bytes()) {
    return std::nullopt;
  }
  const int stages = shared_bytes(3) <= gpu.device.shared_bytes() ? 3 : 2;
  const auto load = [&](int row_warps, bool is_hurried) {
    return Kernel(gpu.device, warp_attention_source(form, {row_warps, stages, is_hurried}),
                  "attend", Grid{1, warp_kernel_threads + helper_threads, shared_bytes(stages)});
  };
  const Kernel short_tiles = load(1, false);
  const Kernel hurried_tiles = load(1, form.is_sparse);
  const Kernel tall_tiles = load(block_warps, false);

  // Short tiles read the keys more often, but spread a small step over more of the GPU.
  const int capacity = 2 * gpu.device.multiprocessors();
  const bool is_small = fixed.keys <= few_keys &&
                        tile_count(fixed, tiling_of(fixed, form.is_sparse, warp_rows)) <= capacity;
  const bool is_short =
      is_small || fixed.queries == 1 || int64_t{fixed.group} * fixed.queries <= warp_rows;
  const int rows = is_short ? warp_rows : block_warps * warp_rows;
  WarpTiling tiling = tiling_of(fixed, form.is_sparse, rows);
  const int tiles = tile_count(fixed, tiling);
  const int chunks = static_cast<int>(ceil_div(fixed.keys, chunk_keys));
  const int splits =
      chunks < stages ? 1 : std::min(chunks / 2, splits_for(tiles, gpu.device.multiprocessors()));
  tiling.splits = splits;
  const bool is_hurried = chunks <= std::min(most_hurried_chunks * splits, page_chunks);
  const Kernel& short_kernel = is_hurried ? hurried_tiles : short_tiles;
  const Kernel kernel = (is_short ? short_kernel : tall_tiles).with_blocks(tiles * splits);

  const auto run = [=](const Launch& launch) {
    WarpTiling bound = tiling;
    bound.partials = launch.scratch.pointer<float>();
    bound.counters = Stream::of(launch).counters();
    kernel.launch(launch, bind(fixed, launch), bound);
  };
  const int64_t partials = splits == 1 ? 0 : tiles * splits * rows;
  return Step{run, partials * partial_floats(form.value_head_size) * int64_t{sizeof(float)}};
}

}  // namespace tenon::cuda
