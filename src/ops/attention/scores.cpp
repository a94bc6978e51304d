#include "ops/attention/scores.h"

#include "ops/framework/view_types.h"

namespace tenon {
namespace {

/// Whether each query sees each key, as [batch or 1, 1, queries, keys].
View seen_keys(Recorder& recorder, const Shape& scores, const Attention& attention,
               const View& key_lengths) {
  const int64_t queries = scores[2];
  const int64_t keys = scores[3];
  const View lengths =
      key_lengths.is_present()
          ? recorder.reshape(key_lengths, {scores[0], 1, 1, 1})
          : uniform_view(recorder, ElementType::int64, {}, static_cast<double>(keys));
  // No key is this far from a query.
  const int64_t far = keys + queries + attention.first_position;
  const auto reach = [&](int64_t bound) {
    return static_cast<double>(bound == Attention::unbounded ? far : std::min(bound, far));
  };
  const std::vector<View> inputs = {recorder.iota(queries, 2, 4), recorder.iota(keys, 3, 4),
                                    lengths};
  return recorder.map(inputs, [&](std::span<const Term> terms) {
    const Term key = terms[1];
    const Term length = cast(terms[2], ElementType::int64);
    const Term position = attention.alignment == Attention::Alignment::end
                              ? terms[0] + length + static_cast<double>(-queries)
                              : terms[0] + static_cast<double>(attention.first_position);
    const Term begin = position + -reach(attention.keys_before);
    const Term end = apply(Opcode::minimum, position + (reach(attention.keys_after) + 1), length);
    const Term has_begun = apply(Opcode::less_equal, begin, key);
    return select(has_begun, key < end, has_begun);
  });
}

}  // namespace

View multiply_heads(const Lowering& lowering, const View& left, const View& right) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = {left.shape[0], left.shape[1], left.shape[2], right.shape[3]};
  if (element_count(shape) == 0) {
    return recorder.allocate(left.type, shape);
  }
  // The heads that share a matrix are just more rows.
  const int64_t rows = left.shape[1] / right.shape[1] * left.shape[2];
  const View stacked = recorder.reshape(left, {shape[0], right.shape[1], rows, left.shape[3]});
  return recorder.reshape(lowering.call("MatMul", {stacked, right}), shape);
}

View scaled_scores(const Lowering& lowering, const View& query, const View& key, float scale) {
  Recorder& recorder = lowering.recorder;
  const ElementType type = working_type(query.type);
  const View scaled = recorder.map(
      {query}, [&](std::span<const Term> terms) { return cast(terms[0], type) * scale; });
  return multiply_heads(lowering, scaled, transpose_matrices(cast_view(recorder, key, type)));
}

View masked_scores(Recorder& recorder, const View& scores, const Attention& attention,
                   const AttentionOperands& operands, double hidden) {
  const View mask =
      operands.mask.is_present() ? operands.mask : uniform_view(recorder, scores.type, {}, 0);
  const View seen = seen_keys(recorder, scores.shape, attention, operands.key_lengths);
  return recorder.map({scores, mask, seen}, [&](std::span<const Term> terms) {
    const Term sum = terms[0] + cast(terms[1], scores.type);
    return select(terms[2], sum, sum.constant(hidden));
  });
}

}  // namespace tenon
