#pragma once

// The Attention primitive has five kernels. attention.cpp chooses among them.

#include "cuda/attention/attention_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// What the tiled kernels are compiled for. No size that changes from run to run is part of it.
struct AttentionForm {
  ElementType type;
  int head_size;
  int value_head_size;
  bool is_sparse = false;
  bool has_mask = false;
  bool has_plain_scores = true;
  /// As in AttentionArguments.
  bool hides_keys = true;
};

/// flash_ampere.cu explains these.
struct WarpVariant {
  int row_warps;
  int stages;
  bool is_hurried;
};

/// The sources of flash_ampere.cu, flash_hopper.cu, flash_small.cu and flash_float.cu.
std::string warp_attention_source(const AttentionForm& form, const WarpVariant& variant);
std::string hopper_attention_source(const AttentionForm& form);
std::string small_attention_source(const AttentionForm& form);
std::string float_attention_source(bool uses_tf32);

/// The arguments with this run's addresses filled in.
AttentionArguments bind(AttentionArguments arguments, const Launch& launch);

/// Each loads its kernels whatever the sizes, so that a new shape compiles nothing. It gives no
/// step if the GPU or the operands do not suit it.
std::optional<Step> prepare_warp_attention(const Gpu& gpu, const AttentionForm& form,
                                           const AttentionArguments& fixed);
std::optional<Step> prepare_hopper_attention(const Gpu& gpu, const AttentionForm& form,
                                             const AttentionArguments& fixed);
/// For attention with no lengths and no new keys.
std::optional<Step> prepare_small_attention(const Gpu& gpu, const AttentionForm& form,
                                            const AttentionArguments& fixed);
/// The new keys and values must be in the cache already. See FloatTiling for `is_aligned`.
std::optional<Step> prepare_float_attention(const Gpu& gpu, const AttentionArguments& fixed,
                                            bool is_aligned);

/// The part of a tiled kernel's source that defines its form.
std::string definitions_of(const AttentionForm& form);

/// The oldest capability that flash_training.cu runs on.
inline constexpr int flash_training_capability = 80;

/// See Capabilities::fused_attention_head_size.
int64_t training_head_size(ElementType type, int64_t head_size);

std::string flash_training_source(ElementType type, int head_size, bool is_masked, bool drops,
                                  bool uses_tf32);

}  // namespace tenon::cuda
