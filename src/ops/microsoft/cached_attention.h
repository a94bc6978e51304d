#pragma once

// What GroupQueryAttention and SparseAttention share: causal attention that appends its keys and
// values to a cache. The present cache starts as a copy of the past one, and a run skips that copy
// when the caller has bound both to one buffer.

#include "ops/attention/attend.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

namespace tenon::cached {

// The inputs that both have.
inline constexpr size_t query_input = 0;
inline constexpr size_t key_input = 1;
inline constexpr size_t value_input = 2;
inline constexpr size_t past_key_input = 3;
inline constexpr size_t past_value_input = 4;

struct Sizes {
  Dim batch;
  Dim tokens;
  int64_t heads;
  int64_t key_heads;
  Dim head_size;
  ElementType cache_type;
};

/// Both do nothing for an input that is left out.
void require_count(const Inference& inference, size_t index, const char* name, const Dim& count);
void require_types(const Inference& inference, std::initializer_list<size_t> indices,
                   ElementType type);

/// That of the past, if it is quantised, and otherwise the query's.
ElementType cache_type_of(const Inference& inference);
/// Checks the query, the key, the value and the past.
Sizes sizes_of(const Inference& inference);
/// The sines are the input after the cosines.
void check_rotary(const Inference& inference, size_t cosines, const Sizes& sizes);
/// No row has more keys than this.
Dim total_length_of(const Inference& inference, size_t index);
void set_shapes(Inference& inference, const Sizes& sizes, const Dim& capacity);

/// One of the two operators, on its way to the Attention primitive.
class CachedAttention {
 public:
  CachedAttention(Lowering& lowering, int64_t capacity);

  /// Each token's position, as int64 [batch, tokens]; 0 for padding.
  View positions_from_lengths() const;
  /// As int64 [batch, 1, 1, 1]: how many keys each row has after this step, and how many before.
  std::pair<View, View> lengths_after_and_before() const;
  void rotate(size_t cosines, const View& positions);
  /// No row may have more than `most_keys`. A quantised cache has its scales from `first_scale` on.
  void finish(int64_t most_keys, size_t first_scale = 0);

  Attention attention;
  AttentionOperands operands;

 private:
  View start_present(size_t past_input, ElementType type, const Shape& shape) const;
  /// Appends `fresh` to `cache`, and returns the first `keys` tokens of that as floats.
  View through_quantized(const View& cache, const View& fresh, size_t scale_input,
                         int64_t keys) const;

  Lowering& lowering_;
  Recorder& recorder_;
};

}  // namespace tenon::cached
