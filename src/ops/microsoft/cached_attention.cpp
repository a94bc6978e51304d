#include "ops/microsoft/cached_attention.h"

#include "ops/attention/heads.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/quantized_cache.h"

namespace tenon::cached {

void require_count(const Inference& inference, size_t index, const char* name, const Dim& count) {
  if (inference.has(index) && known_to_differ(product(inference.shape(index)), count)) {
    reject("{} is {}, and must hold {} value(s)", name, inference.input(index).description(),
           count.to_string());
  }
}

void require_types(const Inference& inference, std::initializer_list<size_t> indices,
                   ElementType type) {
  for (const size_t index : indices) {
    if (inference.has(index) && inference.input(index).type != type) {
      reject("input {} is {}, and must be {}", index, inference.input(index).description(),
             name_of(type));
    }
  }
}

ElementType cache_type_of(const Inference& inference) {
  if (!is_quantized(inference.attributes)) {
    return inference.input(query_input).type;
  }
  const bool has_nibbles = inference.attributes.integer("kv_cache_bit_width", 8) == 4;
  const ElementType usual = has_nibbles ? ElementType::uint8 : ElementType::int8;
  const ElementType type =
      inference.has(past_key_input) ? inference.input(past_key_input).type : usual;
  if (has_nibbles != (type == ElementType::uint8)) {
    reject("a cache of 4 bits must be uint8, and no other may be; this one is {}", name_of(type));
  }
  return type;
}

Sizes sizes_of(const Inference& inference) {
  const auto heads = inference.attributes.required<int64_t>("num_heads");
  const auto key_heads = inference.attributes.required<int64_t>("kv_num_heads");
  if (key_heads < 1 || heads < 1 || heads % key_heads != 0) {
    reject("num_heads is {}, and must be a positive multiple of kv_num_heads, {}", heads,
           key_heads);
  }
  if (inference.has(key_input) != inference.has(value_input) ||
      inference.has(past_key_input) != inference.has(past_value_input)) {
    reject("keys and values must be given together");
  }
  expect_shape(inference, query_input, "the query", {any_size(), any_size(), any_size()});
  const Dims& query = inference.shape(query_input);
  const Dim packed_heads = inference.has(key_input) ? Dim(heads) : Dim(key_heads) * 2 + heads;
  const Sizes sizes{query[0],
                    query[1],
                    heads,
                    key_heads,
                    floor_div(query[2], packed_heads),
                    cache_type_of(inference)};
  if (known_to_differ(sizes.head_size * packed_heads, query[2]) || sizes.head_size == 0) {
    reject("the query is {}, which does not split into {} heads",
           inference.input(query_input).description(), packed_heads.to_string());
  }
  if (inference.has(key_input)) {
    // A layer that shares another's cache has no keys of its own.
    const Dims& key = inference.shape(key_input);
    const bool is_empty = key.size() == 3 && key[1] == 0;
    const Dims expected = {sizes.batch, is_empty ? 0 : sizes.tokens, sizes.head_size * key_heads};
    expect_shape(inference, key_input, "the key", expected);
    expect_shape(inference, value_input, "the value", expected);
  }
  if (inference.has(past_key_input)) {
    Dims past = {sizes.batch, key_heads, any_size(),
                 stored_size(sizes.cache_type, sizes.head_size)};
    expect_shape(inference, past_key_input, "past_key", past);
    past[2] = inference.shape(past_key_input)[2];
    expect_shape(inference, past_value_input, "past_value", past);
  }
  return sizes;
}

void check_rotary(const Inference& inference, size_t cosines, const Sizes& sizes) {
  if (!inference.attributes.flag("do_rotary")) {
    return;
  }
  if (!inference.has(cosines) || !inference.has(cosines + 1)) {
    reject("do_rotary needs cos_cache and sin_cache");
  }
  expect_shape(inference, cosines, "cos_cache", {any_size(), any_size()});
  expect_shape(inference, cosines + 1, "sin_cache", inference.shape(cosines));
  if ((inference.shape(cosines)[1] * 2 - sizes.head_size - 1).is_nonnegative()) {
    reject("cos_cache is {}, which is too wide for heads of size {}",
           inference.input(cosines).description(), sizes.head_size.to_string());
  }
}

Dim total_length_of(const Inference& inference, size_t index) {
  require_count(inference, index, "total_sequence_length", 1);
  const std::optional<Integers> total = inference.integers(index);
  if (total && total->at(0) < 0) {
    reject("total_sequence_length is {}", total->at(0));
  }
  return total ? total->at(0) : any_size();
}

void set_shapes(Inference& inference, const Sizes& sizes, const Dim& capacity) {
  inference.set_shape({sizes.batch, sizes.tokens, sizes.head_size * sizes.heads});
  for (const size_t output : {1, 2}) {
    inference.set_shape(
        {sizes.batch, sizes.key_heads, capacity, stored_size(sizes.cache_type, sizes.head_size)},
        output);
  }
}

CachedAttention::CachedAttention(Lowering& lowering, int64_t capacity)
    : lowering_(lowering), recorder_(lowering.recorder) {
  const Sizes sizes = sizes_of(lowering.facts);
  const int64_t head_size = sizes.head_size.value();
  const auto as_heads = [&](size_t input) {
    const View rows = lowering.input(input);
    const Shape shape = {rows.shape[0], rows.shape[1], rows.shape[2] / head_size, head_size};
    return permute(recorder_.reshape(rows, shape), {0, 2, 1, 3});
  };
  const View packed = as_heads(query_input);
  operands.query = slice(packed, 1, 0, sizes.heads);
  if (!lowering.facts.has(key_input)) {
    operands.new_key = slice(packed, 1, sizes.heads, sizes.key_heads);
    operands.new_value = slice(packed, 1, sizes.heads + sizes.key_heads, sizes.key_heads);
  } else if (lowering.facts.shape(key_input)[1] != 0) {
    operands.new_key = as_heads(key_input);
    operands.new_value = as_heads(value_input);
  }
  const Shape cache_shape = {packed.shape[0], sizes.key_heads, capacity,
                             stored_size(sizes.cache_type, head_size).value()};
  operands.key = start_present(past_key_input, sizes.cache_type, cache_shape);
  operands.value = start_present(past_value_input, sizes.cache_type, cache_shape);

  const float scale = lowering.attributes().real("scale", 0);
  attention.scale = scale != 0 ? scale : default_scale(head_size);
  attention.mask_hides_keys = true;
  attention.keys_after = 0;
  attention.alignment = Attention::Alignment::padded_end;
}

View CachedAttention::positions_from_lengths() const {
  const int64_t batch = operands.query.shape[0];
  const int64_t tokens = operands.query.shape[2];
  const auto as_column = [&](const View& lengths) {
    return broadcast_to(recorder_.reshape(lengths, {batch, 1}), {batch, tokens});
  };
  const bool is_counted = operands.query_lengths.is_present();
  const std::vector<View> inputs = {
      as_column(operands.key_lengths),
      as_column(is_counted ? operands.query_lengths : operands.key_lengths)};
  return recorder_.map(inputs, [&](std::span<const Term> terms) {
    const Term place = load_position(*terms[0].program);
    const Term row_length = place.constant(static_cast<double>(tokens));
    const Term token = place - place / row_length * row_length;
    const Term keys =
        cast(terms[0], ElementType::int64) + static_cast<double>(attention.length_offset);
    const Term count =
        is_counted ? cast(terms[1], ElementType::int64) : apply(Opcode::minimum, keys, row_length);
    return select(token < count, keys - count + token, place.constant(0));
  });
}

std::pair<View, View> CachedAttention::lengths_after_and_before() const {
  const Shape by_row = {operands.query.shape[0], 1, 1, 1};
  const View after = recorder_.map(
      {recorder_.reshape(operands.key_lengths, by_row)}, [&](std::span<const Term> terms) {
        return cast(terms[0], ElementType::int64) + static_cast<double>(attention.length_offset);
      });
  const bool is_counted = operands.query_lengths.is_present();
  const View fresh = is_counted ? recorder_.reshape(operands.query_lengths, by_row)
                                : int64_view(recorder_, operands.query.shape[2]);
  return {after, recorder_.map({after, fresh}, [](std::span<const Term> terms) {
            return apply(Opcode::maximum, terms[0] - cast(terms[1], ElementType::int64),
                         terms[0].constant(0));
          })};
}

void CachedAttention::rotate(size_t cosines, const View& positions) {
  const auto turn = [&](const View& heads) {
    return apply_rope(recorder_, heads, lowering_.input(cosines), lowering_.input(cosines + 1),
                      positions, lowering_.attributes().flag("rotary_interleaved"));
  };
  View& query = operands.query;
  View& key = operands.new_key;
  if (!key.is_present()) {
    query = turn(query);
    return;
  }
  // Out of one matmul, the keys are just more heads after the queries, and one step turns both.
  const int64_t heads = query.shape[1];
  View both = query;
  both.shape[1] += key.shape[1];
  if (slice(both, 1, heads, key.shape[1]) == key) {
    both = turn(both);
    query = slice(both, 1, 0, heads);
    key = slice(both, 1, heads, key.shape[1]);
  } else {
    query = turn(query);
    key = turn(key);
  }
}

void CachedAttention::finish(int64_t most_keys, size_t first_scale) {
  const View present_key = operands.key;
  const View present_value = operands.value;
  const int64_t keys = std::min(most_keys, present_key.shape[2]);
  if (present_key.type == operands.query.type) {
    operands.key = slice(present_key, 2, 0, keys);
    operands.value = slice(present_value, 2, 0, keys);
  } else {
    operands.key =
        through_quantized(present_key, std::exchange(operands.new_key, {}), first_scale, keys);
    operands.value = through_quantized(present_value, std::exchange(operands.new_value, {}),
                                       first_scale + 1, keys);
  }
  if (operands.mask.is_present()) {
    operands.mask = slice(operands.mask, 3, 0, keys);
  }
  lowering_.results = {merge_heads(recorder_, attend(recorder_, attention, operands)), present_key,
                       present_value};
}

View CachedAttention::through_quantized(const View& cache, const View& fresh, size_t scale_input,
                                        int64_t keys) const {
  View scale = lowering_.input(scale_input);
  scale = recorder_.reshape(
      scale, scale.size() == 1 ? Shape() : Shape{cache.shape[1], 1, operands.query.shape[3]});
  if (fresh.is_present()) {
    // Padding lands beyond the row's length.
    const View places = lowering_.call(
        "Add", {lengths_after_and_before().second, recorder_.iota(fresh.shape[2], 2, 4)});
    store_rows(recorder_, quantize_rows(recorder_, fresh, scale, cache.type), places, 2, cache);
  }
  return dequantize_rows(recorder_, slice(cache, 2, 0, keys), scale, operands.query.type);
}

/// The past, and zeros after it.
View CachedAttention::start_present(size_t past_input, ElementType type, const Shape& shape) const {
  View present = recorder_.allocate(type, shape);
  const View past = lowering_.input(past_input);
  const int64_t kept = past.is_present() ? past.shape[2] : 0;
  if (kept > 0) {
    recorder_.copy(past, slice(present, 2, 0, kept));
  }
  if (kept < shape[2]) {
    const View rest = slice(present, 2, kept, shape[2] - kept);
    recorder_.copy(uniform_view(recorder_, rest.type, rest.shape, 0), rest);
  }
  return present;
}

}  // namespace tenon::cached
