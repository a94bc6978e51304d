// Describes the operands to TMA, for flash_hopper.cu.

#include "cuda/attention/attention.h"
#include "cuda/driver/tensor_map.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

/// With fewer queries, most of a tile would be empty. Up to half a tile, it pays only on few keys.
constexpr int least_queries = 33;
constexpr int64_t half_bytes = 2;
/// The keys and values of one section of heads. The L2 cache is two halves of 25 MB, and each keeps
/// its own copy of what its multiprocessors read.
constexpr int64_t section_bytes = int64_t{16} << 20;

struct Extent {
  int heads;
  int rows;
  int columns;
};

/// TMA cannot broadcast, or walk backwards.
bool goes_forwards(const Heads& heads) {
  return heads.batch_stride > 0 && heads.head_stride > 0 && heads.row_stride > 0;
}

/// Boxes are `box_rows` rows of one slab. It is left blank for an operand that is left out.
TensorMap map_of(const Heads& heads, int batches, Extent extent, unsigned box_rows) {
  if (heads.data == nullptr) {
    return {};
  }
  const std::array<int64_t, 4> sizes = {extent.columns, extent.rows, extent.heads, batches};
  const std::array<int64_t, 3> strides = {heads.row_stride, heads.head_stride, heads.batch_stride};
  // Only the elements' width matters.
  return map_boxes({heads.data, ElementType::float16, sizes, strides},
                   std::array<int64_t, 4>{slab_columns, box_rows, 1, 1});
}

void describe_operands(const AttentionArguments& a, HopperTiling& tiling) {
  const int key_heads = a.heads / a.group;
  const auto map = [&](const Heads& heads, Extent extent, unsigned box_rows) {
    return map_of(heads, a.batches, extent, box_rows);
  };
  tiling.query = map(a.query, {a.heads, a.queries, a.head_size}, hopper_tile_queries);
  tiling.key = map(a.key, {key_heads, a.keys, a.head_size}, chunk_keys);
  tiling.value = map(a.value, {key_heads, a.keys, a.value_head_size}, chunk_keys);
  tiling.new_key = map(a.new_key, {key_heads, a.queries, a.head_size}, chunk_keys);
  tiling.new_value = map(a.new_value, {key_heads, a.queries, a.value_head_size}, chunk_keys);
  tiling.output = map(a.output, {a.heads, a.queries, a.value_head_size}, warp_rows);
}

/// None unless they are worth a launch, and a pass over the mask that the heads share.
MaskSummaries summaries_for(const AttentionForm& form, const AttentionArguments& a,
                            int query_tiles) {
  constexpr int least_keys = 512;
  constexpr int64_t least_scores = 1 << 24;
  if (!form.has_mask || a.mask.head_stride != 0 || a.heads == 1 || a.keys < least_keys ||
      int64_t{a.batches} * a.heads * a.queries < least_scores / a.keys) {
    return {};
  }
  return {nullptr, a.mask.batch_stride == 0 ? 1 : a.batches,
          a.mask.row_stride == 0 ? 1 : query_tiles, static_cast<int>(ceil_div(a.keys, chunk_keys))};
}

/// Otherwise the key that a row's mask lets it see may be hidden in another way.
bool has_only_mask(const AttentionArguments& a) {
  return a.keys_before == far_away && a.keys_after == far_away && a.key_lengths == nullptr &&
         a.block_rows == nullptr && a.new_key.data == nullptr;
}

}  // namespace

std::string hopper_attention_source(const AttentionForm& form) {
  return definitions_of(form) + module_source("cuda/attention/flash_hopper.cu", form.type);
}

std::optional<Step> prepare_hopper_attention(const Gpu& gpu, const AttentionForm& form,
                                             const AttentionArguments& fixed) {
  if (gpu.capability != hopper_capability) {
    return std::nullopt;
  }
  const int query_tiles = static_cast<int>(ceil_div(fixed.queries, hopper_tile_queries));
  const int all_heads = fixed.batches * fixed.heads;
  const Kernel kernel(gpu.device, hopper_attention_source(form), "attend",
                      Grid{std::min(all_heads * query_tiles, gpu.device.multiprocessors()),
                           hopper_threads, hopper_shared_bytes});
  const MaskSummaries summaries = summaries_for(form, fixed, query_tiles);
  const int summary_count = summaries.batches * summaries.tiles * summaries.chunks;
  const Kernel summarize(gpu.device, hopper_attention_source(form), "summarize_mask",
                         Grid{summary_count, hopper_tile_queries, 0});
  const bool appends = fixed.new_key.row_stride != 0 || fixed.new_value.row_stride != 0;
  const bool suits = goes_forwards(fixed.query) && goes_forwards(fixed.key) &&
                     goes_forwards(fixed.value) &&
                     (!appends || (goes_forwards(fixed.new_key) && goes_forwards(fixed.new_value)));
  // On so little work the smaller tiles of flash_ampere.cu fill more of the GPU.
  const bool is_slight = 4 * all_heads * query_tiles <= gpu.device.multiprocessors() &&
                         fixed.keys <= 2 * hopper_tile_queries;
  if (!suits || is_slight || fixed.queries < least_queries ||
      (fixed.queries <= chunk_keys && fixed.keys > hopper_tile_queries)) {
    return std::nullopt;
  }

  const int64_t head_bytes =
      int64_t{fixed.keys} * (fixed.head_size + fixed.value_head_size) * half_bytes;
  const int64_t section_heads = std::max<int64_t>(section_bytes / head_bytes, 1) * fixed.group;
  const auto run = [=](const Launch& launch) {
    const AttentionArguments arguments = bind(fixed, launch);
    HopperTiling tiling{};
    describe_operands(arguments, tiling);
    tiling.query_tiles = query_tiles;
    tiling.section_heads = static_cast<int>(std::min<int64_t>(section_heads, all_heads));
    if (summary_count > 0 && has_only_mask(arguments)) {
      tiling.summaries = summaries;
      tiling.summaries.data = launch.scratch.pointer<MaskSummary>();
      summarize.launch(launch, arguments, tiling.summaries);
    }
    kernel.launch(launch, arguments, tiling);
  };
  return Step{run, summary_count * int64_t{sizeof(MaskSummary)}};
}

}  // namespace tenon::cuda
