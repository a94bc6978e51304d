// Attention: the kernels' arguments, and which kernel runs.

#include "cuda/attention/attention.h"

#include <bit>

#include "cuda/device/steps.h"
#include "cuda/driver/stream.h"
#include "cuda/jit/grids.h"

namespace tenon::cuda {
namespace {

/// The tensor cores take 16 columns at a time.
constexpr int64_t least_tiled_head_size = 16;
constexpr int64_t max_tiled_head_size = 256;
constexpr int64_t piece_bytes = 16;

/// The stride of an axis of size 1 means nothing, so it becomes one that suits every kernel.
Heads heads_of(const Layout& layout) {
  if (!layout.is_present()) {
    return {};
  }
  const auto stride = [&](size_t axis) {
    return layout.shape[axis] > 1 ? layout.strides[axis] : round_up(layout.shape[3], piece_bytes);
  };
  return {nullptr, stride(0), stride(1), stride(2)};
}

bool rows_are_aligned(const Layout& layout, int64_t bytes) {
  const Heads heads = heads_of(layout);
  const Index strides = heads.batch_stride | heads.head_stride | heads.row_stride;
  return !layout.is_present() ||
         (layout.alignment % bytes == 0 && strides * width_of(layout.type) % bytes == 0);
}

int narrowed(int64_t size) {
  return narrowed_under(far_away / 2, size);
}

int bound_of(int64_t keys) {
  return keys == Attention::unbounded ? far_away : narrowed(keys);
}

AttentionArguments arguments_of(const Attention& attention, const Operation& operation) {
  static_assert(static_cast<int>(Attention::Alignment::padded_end) ==
                static_cast<int>(QueryAlignment::padded_end));
  const std::vector<Layout>& inputs = operation.inputs;
  const Layout& output = operation.output();
  AttentionArguments a{};
  a.query = heads_of(inputs[Attention::query]);
  a.key = heads_of(inputs[Attention::key]);
  a.value = heads_of(inputs[Attention::value]);
  a.mask = heads_of(inputs[Attention::mask]);
  a.new_key = heads_of(inputs[Attention::new_key]);
  a.new_value = heads_of(inputs[Attention::new_value]);
  a.output = heads_of(output);

  // The kernels count tiles in 32 bits.
  narrowed(output.shape[0] * output.shape[1] * ceil_div(output.shape[2], 8));
  a.batches = narrowed(output.shape[0]);
  a.heads = narrowed(output.shape[1]);
  a.group = narrowed(output.shape[1] / inputs[Attention::key].shape[1]);
  a.queries = narrowed(output.shape[2]);
  a.keys = narrowed(inputs[Attention::key].shape[2]);
  a.head_size = narrowed(inputs[Attention::key].shape[3]);
  a.value_head_size = narrowed(output.shape[3]);

  a.keys_before = bound_of(attention.keys_before);
  a.keys_after = bound_of(attention.keys_after);
  a.first_position = narrowed(attention.first_position);
  a.length_offset = narrowed(attention.length_offset);
  a.alignment = static_cast<QueryAlignment>(attention.alignment);
  a.nan_weights_to_zero = attention.nan_weights_to_zero;
  a.mask_hides_keys = attention.mask_hides_keys;
  a.hides_keys = attention.keys_before != Attention::unbounded ||
                 attention.keys_after != Attention::unbounded ||
                 inputs[Attention::block_rows].is_present() ||
                 (attention.mask_hides_keys && inputs[Attention::mask].is_present());
  a.mask_is_paired = rows_are_aligned(inputs[Attention::mask], 4);
  a.scale = attention.scale;
  a.softcap = attention.softcap;

  if (const Layout& rows = inputs[Attention::block_rows]; rows.is_present()) {
    narrowed(rows.size() * attention.block_size / rows.shape[0]);
    narrowed(std::max(rows.size(), inputs[Attention::block_columns].size()));
    a.block_shift = std::countr_zero(static_cast<std::uint64_t>(attention.block_size));
    a.layouts = narrowed(rows.shape[0]);
    a.blocks = narrowed(rows.shape[1] - 1);
    a.entries = narrowed(inputs[Attention::block_columns].shape[1]);
  }
  return a;
}

/// The tiled kernels move 16 bytes at a time.
bool suits_tiles(const AttentionArguments& a, const Operation& operation) {
  for (const int head_size : {a.head_size, a.value_head_size}) {
    if (head_size < least_tiled_head_size || head_size % 8 != 0 ||
        head_size > max_tiled_head_size) {
      return false;
    }
  }
  for (const size_t input : {Attention::query, Attention::key, Attention::value, Attention::new_key,
                             Attention::new_value}) {
    if (!rows_are_aligned(operation.inputs[input], piece_bytes)) {
      return false;
    }
  }
  return is_half(operation.output().type) && a.keys > 0 &&
         rows_are_aligned(operation.output(), piece_bytes);
}

/// A step that writes any new keys and values into the cache, and then runs `attend`.
Step after_appending(const Gpu& gpu, const AttentionArguments& fixed, ElementType type,
                     const Step& attend) {
  const int64_t new_rows = int64_t{fixed.batches} * fixed.heads / fixed.group * fixed.queries;
  const Kernel append(gpu.device, "cuda/attention/attention_plain.cu", type, "append",
                      new_rows * warp_threads);
  const auto run = [=](const Launch& launch) {
    if (launch.addresses.input(Attention::new_key) != nullptr) {
      append.launch(launch, bind(fixed, launch));
    }
    attend.run(launch);
  };
  return {run, attend.scratch_bytes};
}

Step prepare_plain(const Gpu& gpu, const AttentionArguments& fixed, ElementType type) {
  const int64_t rows = int64_t{fixed.batches} * fixed.heads * fixed.queries;
  const int64_t warps = rows * ceil_div(fixed.value_head_size, attention_columns);
  const Kernel attend(gpu.device, "cuda/attention/attention_plain.cu", type, "attend",
                      warps * warp_threads);
  const auto run = [=](const Launch& launch) { attend.launch(launch, bind(fixed, launch)); };
  return after_appending(gpu, fixed, type, {run});
}

Step prepare_float(const Gpu& gpu, const AttentionArguments& fixed, const Operation& operation) {
  constexpr ElementType type = ElementType::float32;
  bool is_aligned = (fixed.head_size | fixed.value_head_size) * width_of(type) % piece_bytes == 0 &&
                    rows_are_aligned(operation.output(), piece_bytes);
  for (const size_t input : {Attention::query, Attention::key, Attention::value}) {
    is_aligned = is_aligned && rows_are_aligned(operation.inputs[input], piece_bytes);
  }
  const std::optional<Step> by_tiles = prepare_float_attention(gpu, fixed, is_aligned);
  return by_tiles ? after_appending(gpu, fixed, type, *by_tiles) : prepare_plain(gpu, fixed, type);
}

}  // namespace

std::string definitions_of(const AttentionForm& form) {
  return fmt::format(R"(#define HEAD_SIZE {}
#define VALUE_HEAD_SIZE {}
#define SPARSE {}
#define MASKED {}
#define PLAIN_SCORES {}
#define HIDES_KEYS {}
)",
                     form.head_size, form.value_head_size, form.is_sparse, form.has_mask,
                     form.has_plain_scores, form.hides_keys);
}

AttentionArguments bind(AttentionArguments arguments, const Launch& launch) {
  const Addresses at = launch.addresses;
  arguments.query.data = at.inputs[Attention::query].pointer();
  arguments.key.data = at.inputs[Attention::key].pointer();
  arguments.value.data = at.inputs[Attention::value].pointer();
  arguments.mask.data = at.inputs[Attention::mask].pointer();
  arguments.new_key.data = at.inputs[Attention::new_key].pointer();
  arguments.new_value.data = at.inputs[Attention::new_value].pointer();
  arguments.output.data = at.output();
  arguments.sinks = at.input(Attention::sinks);
  arguments.key_lengths = at.input<int>(Attention::key_lengths);
  arguments.query_lengths = at.input<int>(Attention::query_lengths);
  arguments.block_rows = at.input<int>(Attention::block_rows);
  arguments.block_columns = at.input<int>(Attention::block_columns);
  arguments.fault = Stream::of(launch).fault_channel(launch);
  return arguments;
}

Step prepare(const Gpu& gpu, const Attention& attention, const Operation& operation) {
  if (is_for_training(operation)) {
    return prepare_for_training(gpu, attention, operation);
  }
  const AttentionArguments fixed = arguments_of(attention, operation);
  const ElementType type = operation.output().type;
  const bool is_sparse = operation.inputs[Attention::block_rows].is_present();
  if (type == ElementType::float32 && !is_sparse) {
    return prepare_float(gpu, fixed, operation);
  }
  if (!suits_tiles(fixed, operation)) {
    return prepare_plain(gpu, fixed, type);
  }
  const bool has_mask = operation.inputs[Attention::mask].is_present();
  const AttentionForm form{type,
                           fixed.head_size,
                           fixed.value_head_size,
                           is_sparse,
                           has_mask,
                           !has_mask && attention.softcap == 0 && attention.scale > 0,
                           fixed.hides_keys};
  const std::optional<Step> by_warps = prepare_warp_attention(gpu, form, fixed);
  const std::optional<Step> by_warpgroups = prepare_hopper_attention(gpu, form, fixed);
  const auto is_present = [&](size_t input) { return operation.inputs[input].is_present(); };
  if (std::ranges::none_of(
          std::array{Attention::key_lengths, Attention::query_lengths, Attention::new_key},
          is_present) &&
      attention.alignment == Attention::Alignment::fixed) {
    if (std::optional<Step> step = prepare_small_attention(gpu, form, fixed)) {
      return std::move(*step);
    }
  }
  if (by_warpgroups) {
    return *by_warpgroups;
  }
  return by_warps ? *by_warps : prepare_plain(gpu, fixed, type);
}

}  // namespace tenon::cuda
