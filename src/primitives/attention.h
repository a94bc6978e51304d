#pragma once

#include <cstddef>
#include <cstdint>

namespace tenon {

/// softmax(cap(scale * query x key^T) + mask) x value, over the keys that each query sees,
/// perhaps with dropout after the softmax.
///
/// The query is [batch, heads, queries, head size], the key [batch, key heads, keys, head size],
/// the value [batch, key heads, keys, value head size], and the output is shaped like the query
/// with the value's head size. Their last strides are 1. `keys` and the head size may be 0. Head h
/// reads key head h / (heads / key heads). All the inputs are listed, and those after the value may
/// be left out.
///
/// An optional second output, row-major [batch, heads, queries] in float32 or float64, is each
/// softmax's log-sum-exp, which AttentionGradient needs.
///
/// A NaN or an infinity in a key or a value reaches only the queries that see it.
struct Attention {
  enum Input : std::uint8_t {
    query,
    key,
    value,
    /// [batch, heads, queries, keys], with a last stride of 1. In float16 and with no second
    /// output, the lowest finite number swallows the score that it is added to, as that of any
    /// wider type does.
    mask,
    /// Row-major [heads]: one more score for each head's softmax, with no value behind it.
    sinks,
    /// Row-major int32 [batch]: how many keys each row has, less `length_offset`. What lies beyond
    /// them is never used, so it may be NaN. A length below 0 or above `keys` is an error.
    key_lengths,
    /// Row-major int32 [batch], for Alignment::padded_end: how many queries are not padding. By
    /// default as many as the row's keys allow.
    query_lengths,
    /// Row-major int32 [layouts, blocks + 1] and [layouts, entries]: for each block of positions,
    /// the blocks of keys that it sees, as compressed sparse rows. Head h uses layout h mod
    /// layouts. `keys` is at most blocks * block_size.
    block_rows,
    block_columns,
    /// [batch, key heads, queries, head size] and likewise, for Alignment::padded_end. The step
    /// first writes those that are not padding into the KV cache, `key` and `value`, at the
    /// queries' positions.
    new_key,
    new_value,
    /// Row-major uint32 [batch, heads, queries] and [keys], for dropout; see dropout.h.
    row_keys,
    column_keys,
    input_count,
  };

  /// Where a row's queries stand among its keys.
  enum class Alignment : std::uint8_t {
    /// The first is at `first_position`.
    fixed,
    /// The last is at the row's last key. The first may then be before key 0.
    end,
    /// The last one that is not padding is at the row's last key.
    padded_end,
  };

  static constexpr std::int64_t unbounded = -1;

  float scale = 1;
  /// A row whose softmax is NaN, for whatever cause, gets zero weights.
  bool nan_weights_to_zero = false;
  /// A query does not see a key that is masked with -infinity, and one that sees none gives zeros.
  bool mask_hides_keys = false;
  /// If it is not 0, cap(x) is softcap * tanh(x / softcap).
  float softcap = 0;
  /// A query at position p sees the keys from p - keys_before to p + keys_after. So attention is
  /// causal if `keys_after` is 0.
  std::int64_t keys_before = unbounded;
  std::int64_t keys_after = unbounded;
  Alignment alignment = Alignment::fixed;
  std::int64_t first_position = 0;
  std::int64_t length_offset = 0;
  /// 16, 32, 64 or 128, with `block_rows`.
  std::int64_t block_size = 0;
  /// The share of the weights that is dropped, with `row_keys`.
  float dropout_ratio = 0;

  bool is_causal() const { return keys_after == 0; }
};

/// Its inputs are those of Attention, with no new keys, and then the three below. Its outputs are
/// the gradients of the query, the key and the value.
struct AttentionGradient {
  enum Input : std::uint8_t { result = Attention::input_count, log_sums, result_gradient };

  Attention forward;
};

struct Operation;

/// Whether an Attention has dropout or a second output.
bool is_for_training(const Operation& operation);

/// What the back ends' training kernels take, of either primitive. It is dense or causal, has only
/// a mask and dropout besides, and one count and size of heads. Its rows start on multiples of 16
/// bytes.
bool is_plain_training(const Attention& attention, const Operation& operation);

}  // namespace tenon
