// PagedAttention: ragged sequences whose keys and values lie in the pages of one shared cache.
//
// The lengths and the block table are known while a plan is made. The new tokens are scattered into
// the cache, and each batch of sequences then gathers what it sees for the Attention primitive.

#include "ops/attention/attend.h"
#include "ops/attention/heads.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/quantized_cache.h"
#include "ops/microsoft/ragged.h"

namespace tenon {
namespace {

enum Input : std::uint8_t {
  query,
  key,
  value,
  key_cache,
  value_cache,
  offsets,
  past_lengths,
  block_table,
  cosines,
  sines,
  slot_mapping,
  sinks,
  query_norm,
  key_norm,
  key_scale,
  value_scale,
  metadata,
  input_count,
};

/// There is then one cache, and the values are the first channels of the keys.
bool is_latent(const Attributes& attributes) {
  return choice_attribute<bool>(attributes, "kv_cache_layout", {"SEPARATE", "LATENT"});
}

void paged_types(Inference& inference) {
  const Attributes& attributes = inference.attributes;
  expect_one_type(inference, {query, key, value, cosines, sines, sinks, query_norm, key_norm});
  expect_one_type(inference, {key_cache, value_cache});
  if (!cached::is_quantized(attributes)) {
    expect_one_type(inference, {query, key_cache});
  }
  if (attributes.text("k_cache_dtype", "") == "float4e2m1" ||
      attributes.text("v_cache_dtype", "") == "float4e2m1") {
    fail(ErrorCode::not_implemented, "a cache of float4e2m1 is not supported");
  }
  const bool has_values = !is_latent(attributes);
  if (inference.has(value_cache) != has_values ||
      inference.has(value) != (has_values && inference.has(key)) ||
      (!has_values && (!inference.has(key) || inference.outputs.size() > 2))) {
    reject("it needs values and their cache beside the keys, unless its layout is LATENT");
  }
  for (size_t output = 0; output < 3; ++output) {
    inference.set_type(inference.input(output == 0 ? query : key_cache).type, output);
  }
}

struct Heads {
  int64_t queries;
  int64_t keys;
  Dim size;
  Dim value_size;
};

Heads heads_of(const Inference& inference) {
  const int64_t queries = positive_attribute(inference.attributes, "num_heads");
  const int64_t keys = positive_attribute(inference.attributes, "kv_num_heads");
  if (queries % keys != 0) {
    reject("num_heads is {}, which is no multiple of kv_num_heads, {}", queries, keys);
  }
  expect_rank(inference, query, "the query", 2);
  const int64_t packed =
      inference.has(key) ? queries : checked_add(queries, checked_multiply(keys, 2));
  const Dim size = head_size_of(inference.shape(query)[1], packed);
  const int64_t stated = inference.attributes.integer("v_head_size", 0);
  if (size == 0 || stated < 0 || (size.is_constant() && stated > size.value())) {
    reject("v_head_size is {}, and its heads have a size of {}", stated, size.to_string());
  }
  return {queries, keys, size, stated > 0 && is_latent(inference.attributes) ? stated : size};
}

void paged_shape(Inference& inference) {
  const Heads heads = heads_of(inference);
  const Dim& tokens = inference.shape(query)[0];
  const ElementType cache_type = inference.input(key_cache).type;
  expect_shape(inference, key, "the key", {tokens, heads.size * heads.keys});
  expect_shape(inference, value, "the value", {tokens, heads.size * heads.keys});
  expect_shape(inference, key_cache, "key_cache",
               {any_size(), any_size(), heads.keys, cached::stored_size(cache_type, heads.size)});
  expect_shape(inference, value_cache, "value_cache", inference.shape(key_cache));
  expect_rank(inference, past_lengths, "past_seqlens", 1);
  const Dim& batch = inference.shape(past_lengths)[0];
  expect_shape(inference, offsets, "cumulative_sequence_length", {batch + 1});
  expect_shape(inference, block_table, "block_table", {batch, any_size()});
  expect_shape(inference, slot_mapping, "slot_mapping", {tokens});
  expect_shape(inference, sinks, "head_sink", {heads.queries});
  expect_shape(inference, query_norm, "q_norm_weight", {heads.size});
  expect_shape(inference, key_norm, "k_norm_weight", {heads.size});
  if (cached::is_quantized(inference.attributes) && !is_latent(inference.attributes)) {
    cached::check_quantized(inference, cache_type, key_scale, heads.size * heads.keys);
  }
  if (inference.attributes.flag("do_rotary")) {
    expect_rank(inference, cosines, "cos_cache", 2);
    expect_shape(inference, sines, "sin_cache", inference.shape(cosines));
    const int64_t offset = inference.attributes.integer("rotary_offset", 0);
    if (offset < 0 ||
        (inference.shape(cosines)[1] * 2 + offset - heads.size - 1).is_nonnegative()) {
      reject("cos_cache and rotary_offset reach beyond heads of size {}", heads.size.to_string());
    }
  }
  inference.set_shape({tokens, heads.value_size * heads.queries});
  inference.set_shape(inference.shape(key_cache), 1);
  inference.set_shape(inference.shape(key_cache), 2);
}

/// Where the tokens of each sequence lie in the cache, which counts as one list of slots.
struct Pages {
  static constexpr int64_t unmapped = -1;

  int64_t slot_of(int64_t sequence, int64_t position) const {
    const int64_t page = table[sequence * most_pages + position / page_size];
    return page < 0 || page >= page_count ? unmapped : page * page_size + position % page_size;
  }

  Integers table;
  Integers past;
  int64_t most_pages;
  int64_t page_count;
  int64_t page_size;
};

class PagedAttention {
 public:
  explicit PagedAttention(Lowering& lowering)
      : lowering_(lowering),
        recorder_(lowering.recorder),
        heads_(heads_of(lowering.facts)),
        batches_(batches_of(lowering.integers(offsets), lowering.output_shape()[0])),
        pages_{lowering.integers(block_table), lowering.integers(past_lengths),
               lowering.facts.shape(block_table)[1].value(),
               lowering.facts.shape(key_cache)[0].value(),
               lowering.facts.shape(key_cache)[1].value()} {
    place_tokens();
  }

  void lower() {
    const View queries = prepared(query, query_norm);
    const View keys = with_new_tokens(key_cache, prepared(key, key_norm));
    const View values =
        is_latent(lowering_.attributes()) ? View() : with_new_tokens(value_cache, heads_in(value));
    std::vector<View> parts;
    parts.reserve(batches_.size());
    for (const SequenceBatch& batch : batches_) {
      parts.push_back(pack_tokens(
          recorder_, merge_heads(recorder_, attend_batch(batch, queries, keys, values))));
    }
    const Shape shape = lowering_.facts.input(key_cache).fixed_shape().value();
    lowering_.results = {join_batches(lowering_, parts), reinterpret(keys, shape),
                         values.is_present() ? reinterpret(values, shape) : values};
  }

 private:
  void place_tokens() {
    const Integers given = lowering_.integers(slot_mapping);
    const int64_t room = checked_multiply(pages_.most_pages, pages_.page_size);
    for (const SequenceBatch& batch : batches_) {
      for (int64_t row = batch.first_sequence; row < batch.first_sequence + batch.count; ++row) {
        const int64_t past = pages_.past[row];
        if (past < 0 || past > room - batch.length) {
          reject("a past of {} and {} more tokens do not fit a block table for {}", past,
                 batch.length, room);
        }
        for (int64_t position = past; position < past + batch.length; ++position) {
          const int64_t token = std::ssize(positions_);
          const int64_t slot = given.empty() ? pages_.slot_of(row, position) : given[token];
          positions_.push_back(position);
          if (slot >= 0) {
            stored_tokens_.push_back(token);
            slots_.push_back(slot);
          }
        }
      }
    }
  }

  View table_of(const Integers& numbers, const Shape& shape) const {
    return recorder_.constant(Tensor::from(shape, numbers));
  }

  /// As [tokens, heads, head size].
  View heads_in(Input part) const {
    const bool is_packed = !lowering_.facts.has(key);
    const View rows = lowering_.input(is_packed ? query : part);
    const int64_t size = heads_.size.value();
    const View all = recorder_.reshape(rows, {rows.shape[0], rows.shape[1] / size, size});
    const int64_t first =
        is_packed && part != query ? heads_.queries + (part - key) * heads_.keys : 0;
    return slice(all, 1, first, part == query ? heads_.queries : heads_.keys);
  }

  /// The same, after the norm and RoPE.
  View prepared(Input part, Input norm) const {
    const Attributes& attributes = lowering_.attributes();
    View heads = heads_in(part);
    if (lowering_.facts.has(norm)) {
      heads = lowering_.call("RMSNormalization", {heads, lowering_.input(norm)},
                             {{"epsilon", attributes.real("qk_norm_epsilon", 1e-6F)}});
    }
    if (!attributes.flag("do_rotary")) {
      return heads;
    }
    const int64_t offset = attributes.integer("rotary_offset", 0);
    const int64_t tokens = heads.shape[0];
    const View tail = slice(heads, 2, offset, heads.shape[2] - offset);
    const View row = recorder_.reshape(tail, {1, tokens, tail.shape[1], tail.shape[2]});
    const View turned = apply_rope(recorder_, permute(row, {0, 2, 1, 3}), lowering_.input(cosines),
                                   lowering_.input(sines), table_of(positions_, {1, tokens}),
                                   attributes.flag("rotary_interleaved"));
    const View by_token = permute(pick(turned, 0, 0), {1, 0, 2});
    return offset == 0 ? by_token
                       : lowering_.call("Concat", {slice(heads, 2, 0, offset), by_token},
                                        {{"axis", int64_t{2}}});
  }

  /// Left out unless the cache is quantised.
  View scale_of(Input cache) const {
    if (!cached::is_quantized(lowering_.attributes())) {
      return {};
    }
    const Input input = cache == key_cache ? key_scale : value_scale;
    const bool is_single = product(lowering_.facts.shape(input)) == 1;
    return lowering_.call("Reshape",
                          {lowering_.input(input),
                           is_single ? Integers{1} : Integers{heads_.keys, heads_.size.value()}});
  }

  /// The cache as [slots, heads, stored size]. It starts as a copy, which a run skips if the caller
  /// has bound the input and the output to one buffer.
  View with_new_tokens(Input input, View rows) const {
    const View past = lowering_.input(input);
    const View present = recorder_.allocate(past.type, past.shape);
    recorder_.copy(past, present);
    View cache =
        reinterpret(present, {past.shape[0] * past.shape[1], past.shape[2], past.shape[3]});
    if (stored_tokens_.size() != positions_.size()) {
      rows = lowering_.call("Gather", {rows, stored_tokens_});
    }
    if (const View scale = scale_of(input); scale.is_present()) {
      rows = cached::quantize_rows(recorder_, rows, scale, cache.type);
    }
    cached::store_rows(recorder_, rows, table_of(slots_, {std::ssize(slots_), 1, 1}), 0, cache);
    return cache;
  }

  /// For each sequence, the slots from the first that a query sees to the last.
  std::vector<Integers> visible_slots(const SequenceBatch& batch, int64_t keys_before) const {
    std::vector<Integers> rows(batch.count);
    for (int64_t row = 0; row < batch.count; ++row) {
      const int64_t sequence = batch.first_sequence + row;
      const int64_t past = pages_.past[sequence];
      const int64_t first = keys_before < 0 ? 0 : std::max<int64_t>(past - keys_before, 0);
      for (int64_t position = first; position < past + batch.length; ++position) {
        rows[row].push_back(pages_.slot_of(sequence, position));
      }
    }
    return rows;
  }

  Attention primitive() const {
    const Attributes& attributes = lowering_.attributes();
    const int64_t window = attributes.integer("local_window_size", -1);
    const float scale = attributes.real("scale", 0);
    return {.scale = scale != 0 ? scale : default_scale(heads_.size.value()),
            .mask_hides_keys = true,
            .softcap = attributes.real("softcap", 0),
            .keys_before = window > 0 ? window - 1 : Attention::unbounded,
            .keys_after = attributes.flag("is_causal", true) ? 0 : Attention::unbounded,
            .alignment = Attention::Alignment::end};
  }

  View attend_batch(const SequenceBatch& batch, const View& queries, const View& keys,
                    const View& values) const {
    const Attention attention = primitive();
    const std::vector<Integers> rows = visible_slots(batch, attention.keys_before);
    const int64_t longest = std::ssize(std::ranges::max(rows, {}, &Integers::size));
    Integers slots;
    Integers lengths;
    for (const Integers& row : rows) {
      slots.insert(slots.end(), row.begin(), row.end());
      slots.resize(slots.size() + longest - row.size());
      lengths.push_back(std::ssize(row));
    }
    const View places = table_of(slots, {batch.count, longest});
    const auto gathered = [&](const View& cache, Input input) {
      const View codes = lowering_.call("Gather", {cache, places});
      const View scale = scale_of(input);
      return permute(scale.is_present()
                         ? cached::dequantize_rows(recorder_, codes, scale, queries.type)
                         : codes,
                     {0, 2, 1, 3});
    };
    const View seen = gathered(keys, key_cache);
    AttentionOperands operands{.query = permute(batch.tokens_of(recorder_, queries), {0, 2, 1, 3}),
                               .key = seen,
                               .value = values.is_present()
                                            ? gathered(values, value_cache)
                                            : slice(seen, 3, 0, heads_.value_size.value()),
                               .sinks = lowering_.input(sinks),
                               .key_lengths = table_of(lengths, {batch.count})};
    // An unmapped slot reads the cache's last, which the mask then hides.
    if (std::ranges::count(slots, Pages::unmapped) > 0) {
      operands.mask = recorder_.map(
          {reinterpret(places, {batch.count, 1, 1, longest})}, [&](std::span<const Term> terms) {
            const Term zero = cast(terms[0].constant(0), queries.type);
            return select(terms[0] < 0, zero.constant(-std::numeric_limits<double>::infinity()),
                          zero);
          });
    }
    return attend(recorder_, attention, operands);
  }

  Lowering& lowering_;
  Recorder& recorder_;
  Heads heads_;
  std::vector<SequenceBatch> batches_;
  Pages pages_;
  /// For each token.
  Integers positions_;
  /// The tokens that go into the cache, and where.
  Integers stored_tokens_;
  Integers slots_;
};

}  // namespace

constexpr auto paged_attention_table = std::to_array<Operator>({
    {.name = "com.microsoft.PagedAttention",
     .max_inputs = input_count,
     .max_outputs = 3,
     .attributes = "num_heads kv_num_heads scale softcap is_causal local_window_size do_rotary "
                   "rotary_interleaved rotary_offset qk_norm_epsilon kv_cache_layout v_head_size "
                   "k_quant_type v_quant_type k_cache_dtype v_cache_dtype",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << offsets | 1U << past_lengths | 1U << block_table | 1U << slot_mapping,
     .types = paged_types,
     .shape = paged_shape,
     .lower = [](Lowering& lowering) { PagedAttention(lowering).lower(); }},
});
extern constexpr OperatorTable paged_attention_operators = paged_attention_table;

}  // namespace tenon
