// GroupQueryAttention and SparseAttention: causal attention that appends its keys and values to a
// cache. The present cache starts as a copy of the past one, and a run skips that copy when the
// caller has bound both to one buffer.

#include <cmath>

#include "ops/core/attend.h"
#include "ops/core/builder.h"
#include "ops/core/lowering.h"
#include "ops/operator.h"

namespace tenon {
namespace {

// The inputs that the two operators share.
constexpr size_t query_input = 0;
constexpr size_t key_input = 1;
constexpr size_t value_input = 2;
constexpr size_t past_key_input = 3;
constexpr size_t past_value_input = 4;

namespace grouped {
enum Input : std::uint8_t {
  lengths = 5,
  total_length,
  cosines,
  sines,
  position_ids,
  bias,
  sinks,
  key_scale,
  value_scale,
  query_norm,
  key_norm,
  query_lengths,
  input_count,
};
}  // namespace grouped

namespace sparse {
enum Input : std::uint8_t {
  block_rows = 5,
  block_columns,
  total_length,
  lengths,
  cosines,
  sines,
  input_count,
};
}  // namespace sparse

struct Sizes {
  Dim batch;
  Dim tokens;
  int64_t heads;
  int64_t key_heads;
  Dim depth;
};

/// An axis of `expected` that is an unknown size fits any.
void require_shape(const Inference& inference, size_t index, const char* name,
                   const Dims& expected) {
  const auto agree = [](const Dim& left, const Dim& right) {
    return !known_to_differ(left, right);
  };
  if (inference.has(index) && !std::ranges::equal(inference.shape(index), expected, agree)) {
    reject("{} is {}, and must have the shape {}", name, inference.input(index).description(),
           to_string(expected));
  }
}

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

/// Checks the query, the key, the value and the past.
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
  const Dim any = Dim::unknown_size();
  require_shape(inference, query_input, "the query", {any, any, any});
  const Dims& query = inference.shape(query_input);
  const Dim packed_heads = inference.has(key_input) ? Dim(heads) : Dim(key_heads) * 2 + heads;
  const Sizes sizes{query[0], query[1], heads, key_heads, floor_div(query[2], packed_heads)};
  if (known_to_differ(sizes.depth * packed_heads, query[2]) || sizes.depth == 0) {
    reject("the query is {}, which does not split into {} heads",
           inference.input(query_input).description(), packed_heads.to_string());
  }
  if (inference.has(key_input)) {
    // A layer that shares another's cache has no keys of its own.
    const Dims& key = inference.shape(key_input);
    const bool is_empty = key.size() == 3 && key[1] == 0;
    const Dims expected = {sizes.batch, is_empty ? 0 : sizes.tokens, sizes.depth * key_heads};
    require_shape(inference, key_input, "the key", expected);
    require_shape(inference, value_input, "the value", expected);
  }
  if (inference.has(past_key_input)) {
    require_shape(inference, past_key_input, "past_key",
                  {sizes.batch, key_heads, any, sizes.depth});
    require_shape(inference, past_value_input, "past_value", inference.shape(past_key_input));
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
  require_shape(inference, cosines, "cos_cache", {Dim::unknown_size(), Dim::unknown_size()});
  require_shape(inference, cosines + 1, "sin_cache", inference.shape(cosines));
  if ((inference.shape(cosines)[1] * 2 - sizes.depth - 1).is_nonnegative()) {
    reject("cos_cache is {}, which is too wide for heads of size {}",
           inference.input(cosines).description(), sizes.depth.to_string());
  }
}

/// No row has more keys than this.
Dim total_length_of(const Inference& inference, size_t index) {
  require_count(inference, index, "total_sequence_length", 1);
  const std::optional<Integers> total = inference.integers(index);
  if (total && total->at(0) < 0) {
    reject("total_sequence_length is {}", total->at(0));
  }
  return total ? total->at(0) : Dim::unknown_size();
}

void set_shapes(Inference& inference, const Sizes& sizes, const Dim& capacity) {
  inference.set_shape({sizes.batch, sizes.tokens, sizes.depth * sizes.heads});
  for (const size_t output : {1, 2}) {
    inference.set_shape({sizes.batch, sizes.key_heads, capacity, sizes.depth}, output);
  }
}

/// One of the two operators, on its way to the Attention primitive.
class CachedAttention {
 public:
  CachedAttention(Lowering& lowering, int64_t capacity)
      : lowering_(lowering), recorder_(lowering.recorder) {
    const Sizes sizes = sizes_of(lowering.facts);
    const int64_t depth = sizes.depth.value();
    const auto as_heads = [&](size_t input) {
      const View rows = lowering.input(input);
      const Shape shape = {rows.shape[0], rows.shape[1], rows.shape[2] / depth, depth};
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
    const Shape cache_shape = {packed.shape[0], sizes.key_heads, capacity, depth};
    operands.key = start_present(past_key_input, cache_shape);
    operands.value = start_present(past_value_input, cache_shape);

    const float scale = lowering.attributes().real("scale", 0);
    attention.scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(depth));
    attention.masked_rows_to_zero = true;
    attention.keys_after = 0;
    attention.alignment = Attention::Alignment::padded_end;
  }

  /// Each token's position, as int64 [batch, tokens]; 0 for padding.
  View positions_from_lengths() const {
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
      const Term place = append(*terms[0].program, {Opcode::position, ElementType::int64});
      const Term row_length = place.constant(static_cast<double>(tokens));
      const Term token = place - place / row_length * row_length;
      const Term keys =
          cast(terms[0], ElementType::int64) + static_cast<double>(attention.length_offset);
      const Term count = is_counted ? cast(terms[1], ElementType::int64)
                                    : apply(Opcode::minimum, keys, row_length);
      return select(token < count, keys - count + token, place.constant(0));
    });
  }

  void rotate(size_t cosines, const View& positions) {
    const Rotate primitive{lowering_.attributes().flag("rotary_interleaved")};
    for (View* heads : {&operands.query, &operands.new_key}) {
      if (heads->is_present()) {
        const View turned = recorder_.allocate(heads->type, heads->shape, {0, 2, 1, 3});
        recorder_.emit(primitive,
                       {heads->stride(-1) == 1 ? *heads : recorder_.dense(*heads),
                        recorder_.dense(lowering_.input(cosines)),
                        recorder_.dense(lowering_.input(cosines + 1)), positions},
                       turned);
        *heads = turned;
      }
    }
  }

  /// No row may have more than `most_keys`.
  void finish(int64_t most_keys) {
    const View present_key = operands.key;
    const View present_value = operands.value;
    const int64_t keys = std::min(most_keys, present_key.shape[2]);
    operands.key = slice(present_key, 2, 0, keys);
    operands.value = slice(present_value, 2, 0, keys);
    if (operands.mask.is_present()) {
      operands.mask = slice(operands.mask, 3, 0, keys);
    }
    const View joined = permute(attend(recorder_, attention, operands), {0, 2, 1, 3});
    lowering_.results = {recorder_.reshape(joined, lowering_.output_shape()), present_key,
                         present_value};
  }

  Attention attention;
  AttentionOperands operands;

 private:
  /// The past, and zeros after it.
  View start_present(size_t past_input, const Shape& shape) const {
    View present = recorder_.allocate(lowering_.output_type(), shape);
    const View past = lowering_.input(past_input);
    const int64_t kept = past.is_present() ? past.shape[2] : 0;
    if (kept > 0) {
      recorder_.copy(past, slice(present, 2, 0, kept));
    }
    if (kept < shape[2]) {
      const View rest = slice(present, 2, kept, shape[2] - kept);
      const View zero = recorder_.constant(make_tensor<double>(present.type, {}, {0}));
      recorder_.copy(broadcast_to(zero, rest.shape), rest);
    }
    return present;
  }

  Lowering& lowering_;
  Recorder& recorder_;
};

void import_grouped(Import& node) {
  const Attributes& attributes = node.attributes;
  if (attributes.text("k_quant_type", "NONE") != "NONE" ||
      attributes.text("v_quant_type", "NONE") != "NONE") {
    fail(ErrorCode::not_implemented, "a quantised cache is not supported");
  }
  if (attributes.flag("sliding_window_cache")) {
    fail(ErrorCode::not_implemented, "sliding_window_cache is not supported");
  }
  if (node.outputs_read > 3) {
    fail(ErrorCode::not_implemented, "the output of the scores is not supported");
  }
  node.output_count = std::min<size_t>(node.output_count, 3);
  const int64_t window = attributes.integer("local_window_size", -1);
  if (window == 0 || window < -1 || (window > 0 && !attributes.flag("causal", true))) {
    reject("local_window_size is {}; it must be -1, or positive with causal attention", window);
  }
}

ElementType grouped_type(const Inference& inference) {
  using namespace grouped;
  const ElementType type = inference.input(query_input).type;
  require_types(inference,
                {key_input, value_input, past_key_input, past_value_input, cosines, sines, bias,
                 sinks, query_norm, key_norm},
                type);
  require_types(inference, {lengths, total_length, query_lengths}, ElementType::int32);
  require_types(inference, {position_ids}, ElementType::int64);
  if (!inference.has(lengths) || !inference.has(total_length)) {
    reject("it needs seqlens_k and total_sequence_length");
  }
  return type;
}

Dim grouped_capacity(const Inference& inference) {
  return max(inference.has(past_key_input) ? inference.shape(past_key_input)[2] : 0,
             total_length_of(inference, grouped::total_length));
}

/// ONNX Runtime reads only the first position of a first prompt, and counts up from there.
bool counts_positions(const Inference& inference) {
  const std::optional<Integers> total = inference.integers(grouped::total_length);
  return !inference.has(grouped::query_lengths) &&
         (!total || inference.shape(query_input)[1] == total->at(0));
}

void grouped_shape(Inference& inference) {
  using namespace grouped;
  const Sizes sizes = sizes_of(inference);
  set_shapes(inference, sizes, grouped_capacity(inference));
  require_count(inference, lengths, "seqlens_k", sizes.batch);
  require_count(inference, query_lengths, "query_seqlens", sizes.batch);
  require_count(inference, sinks, "head_sink", sizes.heads);
  require_shape(inference, query_norm, "q_norm_weight", {sizes.depth});
  require_shape(inference, key_norm, "k_norm_weight", {sizes.depth});
  check_rotary(inference, cosines, sizes);
  if (inference.has(position_ids) &&
      (!counts_positions(inference) || product(inference.shape(position_ids)) == 0)) {
    require_shape(inference, position_ids, "position_ids", {sizes.batch, sizes.tokens});
  }
  if (inference.has(bias)) {
    const Dims& given = inference.shape(bias);
    const auto may_be_one = [&](size_t axis, const Dim& size) {
      return given.size() == 4 && given[axis] == 1 ? 1 : size;
    };
    require_shape(inference, bias, "attention_bias",
                  {may_be_one(0, sizes.batch), may_be_one(1, sizes.heads), sizes.tokens,
                   Dim::unknown_size()});
  }
}

View grouped_positions(const Lowering& lowering, const CachedAttention& step) {
  const View given = lowering.input(grouped::position_ids);
  if (!given.is_present()) {
    return step.positions_from_lengths();
  }
  if (!counts_positions(lowering.facts)) {
    return given;
  }
  Recorder& recorder = lowering.recorder;
  const Shape& shape = step.operands.query.shape;
  const View first = reinterpret(given, {1});
  const View counted =
      recorder.map({first, recorder.iota(shape[2])},
                   [](std::span<const Term> terms) { return terms[0] + terms[1]; });
  return broadcast_to(counted, {shape[0], shape[2]});
}

void lower_grouped(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes();
  CachedAttention step(lowering, grouped_capacity(lowering.facts).value());
  AttentionOperands& operands = step.operands;
  const int64_t window = attributes.integer("local_window_size", -1);
  step.attention.keys_before = window > 0 ? window - 1 : Attention::unbounded;
  step.attention.keys_after = attributes.flag("causal", true) ? 0 : Attention::unbounded;
  step.attention.softcap = attributes.real("softcap", 0);
  step.attention.length_offset = 1;
  operands.key_lengths = lowering.input(grouped::lengths);
  operands.query_lengths = lowering.input(grouped::query_lengths);
  operands.mask = lowering.input(grouped::bias);
  operands.sinks = lowering.input(grouped::sinks);
  // The default is -1, and only 1 turns it on.
  if (!operands.sinks.is_present() && attributes.integer("smooth_softmax", 0) == 1) {
    const int64_t heads = operands.query.shape[1];
    operands.sinks = lowering.recorder.constant(
        make_tensor(lowering.output_type(), {heads}, std::vector<double>(heads)));
  }

  const auto normalize = [&](View& heads, size_t weights, const char* epsilon_name) {
    if (heads.is_present() && lowering.facts.has(weights)) {
      const float epsilon =
          attributes.real(epsilon_name, attributes.real("qk_norm_epsilon", 1e-6F));
      const View by_token = permute(heads, {0, 2, 1, 3});
      heads = permute(lowering.call("RMSNormalization", {by_token, lowering.input(weights)},
                                    {{"epsilon", epsilon}}),
                      {0, 2, 1, 3});
    }
  };
  normalize(operands.query, grouped::query_norm, "q_norm_epsilon");
  normalize(operands.new_key, grouped::key_norm, "k_norm_epsilon");
  if (attributes.flag("do_rotary") && operands.query.size() > 0) {
    step.rotate(grouped::cosines, grouped_positions(lowering, step));
  }
  const int64_t total = total_length_of(lowering.facts, grouped::total_length).value();
  step.finish(operands.mask.is_present() ? std::min(total, operands.mask.shape[3]) : total);
}

ElementType sparse_type(const Inference& inference) {
  using namespace sparse;
  const ElementType type = inference.input(query_input).type;
  require_types(inference,
                {key_input, value_input, past_key_input, past_value_input, cosines, sines}, type);
  require_types(inference, {block_rows, block_columns, total_length, lengths}, ElementType::int32);
  for (size_t index = past_key_input; index <= lengths; ++index) {
    inference.input(index);
  }
  const auto block_size = inference.attributes.required<int64_t>("sparse_block_size");
  if (block_size != 16 && block_size != 32 && block_size != 64 && block_size != 128) {
    reject("sparse_block_size is {}; it must be 16, 32, 64 or 128", block_size);
  }
  return type;
}

void sparse_shape(Inference& inference) {
  using namespace sparse;
  const Sizes sizes = sizes_of(inference);
  const Dim any = Dim::unknown_size();
  require_shape(inference, block_rows, "block_row_indices", {any, any});
  const Dims& rows = inference.shape(block_rows);
  if (rows[0] == 0 || rows[1] == 0) {
    reject("block_row_indices is empty");
  }
  require_shape(inference, block_columns, "block_col_indices", {rows[0], any});
  require_count(inference, lengths, "key_total_sequence_lengths", sizes.batch);
  check_rotary(inference, cosines, sizes);
  set_shapes(inference, sizes, inference.shape(past_key_input)[2]);
}

void lower_sparse(Lowering& lowering) {
  CachedAttention step(lowering, lowering.facts.shape(past_key_input)[2].value());
  step.attention.block_size = lowering.attributes().required<int64_t>("sparse_block_size");
  step.operands.key_lengths = lowering.input(sparse::lengths);
  step.operands.block_rows = lowering.input(sparse::block_rows);
  step.operands.block_columns = lowering.input(sparse::block_columns);
  if (lowering.attributes().flag("do_rotary") && step.operands.query.size() > 0) {
    step.rotate(sparse::cosines, step.positions_from_lengths());
  }
  const int64_t covered = (step.operands.block_rows.shape[1] - 1) * step.attention.block_size;
  step.finish(std::min(covered, total_length_of(lowering.facts, sparse::total_length).value()));
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "com.microsoft.GroupQueryAttention",
     .max_inputs = grouped::input_count,
     .max_outputs = 4,
     .attributes = "num_heads kv_num_heads scale softcap causal local_window_size smooth_softmax "
                   "do_rotary rotary_interleaved qk_norm_epsilon q_norm_epsilon k_norm_epsilon "
                   "qk_output sliding_window_cache k_quant_type v_quant_type kv_cache_bit_width",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << grouped::total_length,
     .import = import_grouped,
     .type = grouped_type,
     .shape = grouped_shape,
     .lower = lower_grouped},
    {.name = "com.microsoft.SparseAttention",
     .max_inputs = sparse::input_count,
     .max_outputs = 3,
     .attributes = "num_heads kv_num_heads scale sparse_block_size do_rotary rotary_interleaved",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << sparse::total_length,
     .type = sparse_type,
     .shape = sparse_shape,
     .lower = lower_sparse},
});

}  // namespace

std::span<const Operator> cached_attention_operators() {
  return operators;
}

}  // namespace tenon
