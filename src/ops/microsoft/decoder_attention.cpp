// The attention of one token, as ONNX Runtime's generation tools write it. Both operators are
// MultiHeadAttention with their inputs in another order.

#include "base/error.h"
#include "ops/framework/builder.h"

namespace tenon {
namespace {

/// From [batch, tokens, the queries, keys and values side by side].
std::vector<Value*> three_parts(Import& node, Value* packed) {
  return delegate(node, "Split", {packed}, {{"axis", int64_t{2}}}, 3);
}

void import_multi_head(Import& node) {
  enum Input : std::uint8_t {
    query,
    key,
    value,
    mask,
    attention_bias,
    past_key,
    past_value,
    past_length,
    beam_width,
    indirection,
    bias
  };
  node.inputs.resize(bias + 1);
  const std::vector<Value*>& given = node.inputs;
  std::vector<Value*> inputs = given[key] == nullptr
                                   ? three_parts(node, given[query])
                                   : std::vector{given[query], given[key], given[value]};
  const bool has_past = given[past_key] != nullptr;
  inputs.insert(inputs.end(), {given[bias], given[mask], given[attention_bias], given[past_key],
                               given[past_value], has_past ? given[past_length] : nullptr,
                               has_past ? given[indirection] : nullptr});
  node.results = delegate(node, "com.microsoft.MultiHeadAttention", inputs, node.attributes,
                          std::max<size_t>(node.outputs_read, 1));
}

/// Its past and its present each stack the keys and the values.
void import_self(Import& node) {
  enum Input : std::uint8_t {
    tokens,
    weights,
    bias,
    mask,
    past,
    attention_bias,
    past_length,
    beam_width,
    indirection
  };
  if (node.attributes.flag("do_rotary")) {
    fail(ErrorCode::not_implemented, "do_rotary is not supported");
  }
  Builder& builder = node.builder;
  Value* projected = builder.add("MatMul", {node.inputs[tokens], node.inputs[weights]});
  std::vector<Value*> inputs =
      three_parts(node, builder.add("Add", {projected, node.inputs[bias]}));
  const auto past_part = [&](double index) {
    return builder.add("Gather", {node.required(past), builder.scalar(ElementType::int64, index)});
  };
  inputs.insert(inputs.end(), {nullptr, node.input(mask), node.input(attention_bias), past_part(0),
                               past_part(1), node.required(past_length), node.input(indirection)});
  const std::vector<Value*> results =
      delegate(node, "com.microsoft.MultiHeadAttention", inputs, node.attributes, 3);
  const auto stackable = [&](Value* cache) {
    return builder.add("Unsqueeze", {cache, builder.integers({0})});
  };
  node.results = {results[0], builder.add("Concat", {stackable(results[1]), stackable(results[2])},
                                          {{"axis", int64_t{0}}})};
}

}  // namespace

constexpr auto decoder_attention_table = std::to_array<Operator>({
    {.name = "com.microsoft.DecoderMaskedMultiHeadAttention",
     .max_inputs = 11,
     .max_outputs = 4,
     .attributes = "mask_filter_value num_heads output_qk past_present_share_buffer scale",
     .import = import_multi_head},
    {.name = "com.microsoft.DecoderMaskedSelfAttention",
     .min_inputs = 3,
     .max_inputs = 9,
     .max_outputs = 2,
     .attributes = "do_rotary mask_filter_value num_heads past_present_share_buffer scale",
     .import = import_self},
});
extern constexpr OperatorTable decoder_attention_operators = decoder_attention_table;

}  // namespace tenon
