#include "ops/microsoft/padded_attention.h"

#include "ops/attention/heads.h"
#include "ops/attention/scores.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

constexpr float default_filter = -10000;

float filter_of(const Lowering& lowering) {
  return lowering.attributes().real("mask_filter_value", default_filter);
}

bool mask_fits(const Dims& mask, const Dims& scores) {
  const Dim& batch = scores[0];
  const Dim& keys = scores[3];
  if (mask.size() == 4) {
    const Dim spare = mask[3] - max(keys, scores[2]);
    return may_be_equal(mask, {batch, 1, mask[3], mask[2]}) &&
           (!spare.is_constant() || spare.value() >= 0);
  }
  const std::vector<Dims> forms = {{batch},    {batch * 2}, {batch * 3 + 2},         {batch, keys},
                                   {batch, 1}, {1, 1},      {batch, scores[2], keys}};
  return std::ranges::any_of(forms, [&](const Dims& form) { return may_be_equal(mask, form); });
}

/// With more new keys than queries, ONNX Runtime lets the last query see them all. No bound on
/// the keys says that, so a mask does.
bool has_uneven_causality(const Lowering& lowering, const PaddedAttention& inputs) {
  return lowering.attributes().flag("unidirectional") &&
         inputs.key.shape[2] > inputs.past_keys + inputs.query.shape[2];
}

View with_uneven_causality(Recorder& recorder, const PaddedAttention& inputs, const View& mask) {
  const int64_t queries = inputs.query.shape[2];
  const View given = mask.is_present() ? mask : uniform_view(recorder, inputs.query.type, {}, 0);
  const std::vector<View> operands = {recorder.iota(queries, 2, 4),
                                      recorder.iota(inputs.key.shape[2], 3, 4), given};
  return recorder.map(operands, [&](std::span<const Term> terms) {
    const Term is_ahead = terms[0] + static_cast<double>(inputs.past_keys) < terms[1];
    const Term is_not_last = terms[0] < static_cast<double>(queries - 1);
    const Term hidden = terms[2].constant(-std::numeric_limits<double>::infinity());
    return select(select(is_ahead, is_not_last, is_ahead), hidden, terms[2]);
  });
}

bool has_first_keys(const PaddedAttention& inputs) {
  return inputs.padding_mask.shape[0] == 2 * inputs.query.shape[0];
}

/// The padding mask with four axes that broadcast to the scores. It is positive for what counts.
View kept_keys(Recorder& recorder, const PaddedAttention& inputs) {
  const View& mask = inputs.padding_mask;
  const int64_t batch = inputs.query.shape[0];
  const int64_t keys = inputs.key.shape[2];
  if (mask.rank() == 4) {
    return slice(slice(mask, 2, inputs.past_keys, inputs.query.shape[2]), 3, 0, keys);
  }
  if (mask.rank() > 1) {
    const int64_t rows = mask.rank() == 3 ? mask.shape[1] : 1;
    return recorder.reshape(mask, {mask.shape[0], 1, rows, mask.extent(-1)});
  }
  const auto column = [&](int64_t start) {
    return recorder.reshape(slice(mask, 0, start, batch), {batch, 1, 1, 1});
  };
  const View first =
      has_first_keys(inputs) ? column(batch) : uniform_view(recorder, mask.type, {}, 0);
  return recorder.map({recorder.iota(keys, 3, 4), column(0), first},
                      [](std::span<const Term> terms) {
                        const Term to_end = cast(terms[1], ElementType::int64) - terms[0];
                        const Term from_first = terms[0] - cast(terms[2], ElementType::int64) + 1;
                        return apply(Opcode::minimum, to_end, from_first);
                      });
}

View padding_and_bias(const Lowering& lowering, const PaddedAttention& inputs) {
  if (!inputs.padding_mask.is_present()) {
    return inputs.bias;
  }
  Recorder& recorder = lowering.recorder;
  const ElementType type = inputs.query.type;
  // In float16, a filter that overflowed would turn a row of nothing but padding into NaN.
  const float filter =
      type == ElementType::float16 ? std::max(filter_of(lowering), -65504.0F) : filter_of(lowering);
  const View padding =
      recorder.map({kept_keys(recorder, inputs)}, [&](std::span<const Term> terms) {
        const Term kept = cast(terms[0], working_type(type));
        const Term is_padding = kept < 1;
        const Term filtered = kept.constant(filter);
        return cast(select(is_padding, filtered, kept.constant(0)), type);
      });
  return inputs.bias.is_present() ? lowering.call("Add", {inputs.bias, padding}) : padding;
}

View additive_mask(const Lowering& lowering, const PaddedAttention& inputs) {
  const View mask = padding_and_bias(lowering, inputs);
  return has_uneven_causality(lowering, inputs) && inputs.query.shape[2] > 1
             ? with_uneven_causality(lowering.recorder, inputs, mask)
             : mask;
}

/// True if the mask is no more than each row's length, and leaves padding no weight.
bool is_just_lengths(const Lowering& lowering, const PaddedAttention& inputs) {
  return inputs.padding_mask.rank() == 1 && !has_first_keys(inputs) && !inputs.bias.is_present() &&
         filter_of(lowering) <= default_filter && !has_uneven_causality(lowering, inputs);
}

/// Filtering every key of a row shifts all its scores alike, which is the same as filtering none.
View key_lengths(Recorder& recorder, const PaddedAttention& inputs) {
  const View lengths = slice(inputs.padding_mask, 0, 0, inputs.query.shape[0]);
  return recorder.map({lengths}, [&](std::span<const Term> terms) {
    const Term all = terms[0].constant(static_cast<double>(inputs.key.shape[2]));
    const Term is_empty = terms[0] < 1;
    return select(is_empty, all, apply(Opcode::minimum, terms[0], all));
  });
}

Attention primitive_of(const Lowering& lowering, const PaddedAttention& inputs) {
  const float scale = lowering.attributes().real("scale", 0);
  const bool is_causal =
      lowering.attributes().flag("unidirectional") && !has_uneven_causality(lowering, inputs);
  return {.scale = scale == 0 ? default_scale(inputs.query.shape[3]) : scale,
          .keys_after = is_causal ? 0 : Attention::unbounded,
          .first_position = inputs.past_keys};
}

}  // namespace

void check_padding_and_bias(const Inference& inference, size_t mask, size_t bias,
                            const Dims& scores) {
  if (inference.has(mask) && !mask_fits(inference.shape(mask), scores)) {
    reject("a mask of shape {} does not fit a batch of {} with {} queries and {} keys",
           to_string(inference.shape(mask)), scores[0].to_string(), scores[2].to_string(),
           scores[3].to_string());
  }
  expect_rank(inference, bias, "attention_bias", 4);
  expect_broadcast_to(inference, bias, "attention_bias", scores);
}

Dim past_length(const Inference& inference, size_t length, const Dim& capacity, const Dim& fresh) {
  if (!inference.has(length)) {
    return capacity;
  }
  expect_broadcast_to(inference, length, "past_sequence_length", {1});
  const std::optional<Integers> used = inference.integers(length);
  if (!used) {
    return Dim::unknown_size();
  }
  const Dim most = capacity - fresh;
  if (used->front() < 0 || (most.is_constant() && used->front() > most.value())) {
    reject("past_sequence_length is {}, but {} more tokens must fit in a cache of {}",
           used->front(), fresh.to_string(), capacity.to_string());
  }
  return used->front();
}

View attend_padded(const Lowering& lowering, const PaddedAttention& inputs) {
  Recorder& recorder = lowering.recorder;
  AttentionOperands operands{inputs.query, inputs.key, inputs.value};
  if (is_just_lengths(lowering, inputs)) {
    operands.key_lengths = key_lengths(recorder, inputs);
  } else {
    operands.mask = additive_mask(lowering, inputs);
  }
  return merge_heads(recorder, attend(recorder, primitive_of(lowering, inputs), operands));
}

View padded_scores(const Lowering& lowering, const PaddedAttention& inputs) {
  const Attention attention = primitive_of(lowering, inputs);
  const View scores = scaled_scores(lowering, inputs.query, inputs.key, attention.scale);
  const AttentionOperands operands{inputs.query, inputs.key, inputs.value,
                                   additive_mask(lowering, inputs)};
  return masked_scores(lowering.recorder, scores, attention, operands,
                       std::numeric_limits<float>::lowest());
}

}  // namespace tenon
