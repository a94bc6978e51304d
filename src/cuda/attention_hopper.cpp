// Describes the operands to the copy engine, for kernels/attention_hopper.cu.

#include "cuda/attention.h"
#include "cuda/compiler.h"
#include "cuda/libraries.h"

namespace tenon::cuda {
namespace {

constexpr int hopper_capability = 90;
/// With fewer queries, most of a tile would be empty. Up to half a tile, it pays only on few keys.
constexpr int least_queries = 33;
constexpr int64_t element_bytes = 2;
/// The keys and values of one section of heads. The L2 cache is two halves of 25 MB, and each keeps
/// its own copy of what its multiprocessors read.
constexpr int64_t section_bytes = int64_t{16} << 20;

struct Extent {
  int heads;
  int rows;
  int columns;
};

/// The copy engine cannot broadcast, or walk backwards.
bool goes_forwards(const Heads& heads) {
  return heads.batch_stride > 0 && heads.head_stride > 0 && heads.row_stride > 0;
}

/// Boxes are `box_rows` rows of one slab. It is left blank for an operand that is left out.
TensorMap map_of(const Heads& heads, int batches, Extent extent, unsigned box_rows) {
  // The numbers of cuda.h.
  constexpr int type_uint16 = 1;
  constexpr int swizzle_128_bytes = 3;
  constexpr int promote_256_bytes = 3;
  TensorMap map{};
  if (heads.data == nullptr) {
    return map;
  }
  const auto unsigned_of = [](auto... values) {
    return std::array{static_cast<std::uint64_t>(values)...};
  };
  const auto sizes = unsigned_of(extent.columns, extent.rows, extent.heads, batches);
  const auto strides =
      unsigned_of(heads.row_stride * element_bytes, heads.head_stride * element_bytes,
                  heads.batch_stride * element_bytes);
  const std::array<unsigned, 4> box = {slab_columns, box_rows, 1, 1};
  const std::array<unsigned, 4> steps = {1, 1, 1, 1};
  driver().check(driver().encode_tensor_map(&map, type_uint16, sizes.size(), heads.data,
                                            sizes.data(), strides.data(), box.data(), steps.data(),
                                            0, swizzle_128_bytes, promote_256_bytes, 0),
                 "describe a tensor to the copy engine");
  return map;
}

void describe_operands(const AttentionArguments& a, HopperTiling& tiling) {
  const int key_heads = a.heads / a.group;
  const auto map = [&](const Heads& heads, Extent extent, unsigned box_rows) {
    return map_of(heads, a.batches, extent, box_rows);
  };
  tiling.query = map(a.query, {a.heads, a.queries, a.depth}, hopper_tile_queries);
  tiling.key = map(a.key, {key_heads, a.keys, a.depth}, chunk_keys);
  tiling.value = map(a.value, {key_heads, a.keys, a.value_depth}, chunk_keys);
  tiling.new_key = map(a.new_key, {key_heads, a.queries, a.depth}, chunk_keys);
  tiling.new_value = map(a.new_value, {key_heads, a.queries, a.value_depth}, chunk_keys);
  tiling.output = map(a.output, {a.heads, a.queries, a.value_depth}, warp_rows);
}

}  // namespace

std::string hopper_attention_source(const AttentionForm& form) {
  return definitions_of(form) + module_source("attention_hopper.cu", form.type);
}

std::optional<Step> prepare_hopper_attention(const Gpu& gpu, const AttentionForm& form,
                                             const AttentionArguments& fixed) {
  if (gpu.capability != hopper_capability) {
    return std::nullopt;
  }
  const int query_tiles = static_cast<int>(ceil_div(fixed.queries, hopper_tile_queries));
  const int all_heads = fixed.batches * fixed.heads;
  const Kernel kernel(gpu.card, hopper_attention_source(form), "attend",
                      Grid{std::min(all_heads * query_tiles, gpu.card.multiprocessors()),
                           hopper_threads, hopper_shared_bytes});
  const bool appends = fixed.new_key.row_stride != 0 || fixed.new_value.row_stride != 0;
  const bool suits = goes_forwards(fixed.query) && goes_forwards(fixed.key) &&
                     goes_forwards(fixed.value) &&
                     (!appends || (goes_forwards(fixed.new_key) && goes_forwards(fixed.new_value)));
  if (!suits || fixed.queries < least_queries ||
      (fixed.queries <= chunk_keys && fixed.keys > hopper_tile_queries)) {
    return std::nullopt;
  }

  const int64_t head_bytes =
      int64_t{fixed.keys} * (fixed.depth + fixed.value_depth) * element_bytes;
  const int64_t section_heads = std::max<int64_t>(section_bytes / head_bytes, 1) * fixed.group;
  return Step{[=](const Launch& launch) {
    const AttentionArguments arguments = bind(fixed, launch);
    HopperTiling tiling{};
    describe_operands(arguments, tiling);
    tiling.query_tiles = query_tiles;
    tiling.section_heads = static_cast<int>(std::min<int64_t>(section_heads, all_heads));
    kernel.launch(launch, arguments, tiling);
  }};
}

}  // namespace tenon::cuda
