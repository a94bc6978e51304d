// ONNX Runtime's packing mode, in which an encoder's layers see only the tokens that are not
// padding. `token_offset` is [batch, length], and lists the places of those and then of the others.
// Attention pads its operands again, and skips the padding by each row's length.

#include "ops/framework/builder.h"

namespace tenon {
namespace {

using enum ElementType;

Value* join(Builder& builder, std::vector<Value*> lists) {
  return builder.add("Concat", std::move(lists), {{"axis", int64_t{0}}});
}

/// The places of the tokens of `packed`.
Value* places_of(Builder& builder, Value* token_offset, Value* packed) {
  Value* count = builder.add("Shape", {packed}, {{"end", int64_t{1}}});
  return builder.add("Slice", {builder.reshape(builder.cast(token_offset, int64), {-1}),
                               builder.integers({0}), count});
}

/// From [tokens, ...] to [batch, length, ...]. What is left out stays so.
Value* pad(Builder& builder, Value* packed, Value* token_offset) {
  if (packed == nullptr) {
    return nullptr;
  }
  Value* rest = builder.add("Shape", {packed}, {{"start", int64_t{1}}});
  Value* all = builder.reshape(builder.add("Size", {token_offset}), {1});
  Value* zeros =
      builder.add("Expand", {builder.scalar(packed->fact.type, 0), join(builder, {all, rest})});
  Value* places = builder.reshape(places_of(builder, token_offset, packed), {-1, 1});
  return builder.add("Reshape", {builder.add("ScatterND", {zeros, places, packed}),
                                 join(builder, {builder.add("Shape", {token_offset}), rest})});
}

Value* unpad(Builder& builder, Value* padded, Value* places) {
  return builder.add("Gather", {builder.add("Flatten", {padded}, {{"axis", int64_t{2}}}), places});
}

Value* lengths_from(Builder& builder, Value* offsets) {
  return builder.add("Sub", {builder.slice(offsets, 0, 1), builder.slice(offsets, 0, 0, -1)});
}

void import_remove_padding(Import& node) {
  Builder& builder = node.builder;
  Value* lengths = node.inputs[1];
  Value* zero = builder.scalar(int64, 0);
  Value* positions =
      builder.add("Range", {zero, builder.size_along(node.inputs[0], 1), builder.scalar(int64, 1)});
  Value* is_token =
      builder.add("Less", {positions, builder.reshape(builder.cast(lengths, int64), {-1, 1})});
  const auto where = [&](Value* flags) {
    return builder.reshape(builder.add("NonZero", {builder.reshape(flags, {-1})}), {-1});
  };
  Value* tokens = where(is_token);
  Value* order =
      builder.add("Reshape", {join(builder, {tokens, where(builder.add("Not", {is_token}))}),
                              builder.add("Shape", {is_token})});
  Value* offsets =
      builder.add("CumSum", {builder.add("Pad", {lengths, builder.integers({1, 0})}), zero});
  node.results = {unpad(builder, node.inputs[0], tokens), builder.cast(order, int32), offsets,
                  builder.add("ReduceMax", {lengths})};
}

void import_restore_padding(Import& node) {
  node.results = {pad(node.builder, node.inputs[0], node.inputs[1])};
}

void import_attention(Import& node) {
  Builder& builder = node.builder;
  Value* token_offset = node.inputs[3];
  Value* result =
      delegate(node, "com.microsoft.Attention",
               {pad(builder, node.inputs[0], token_offset), node.inputs[1], node.inputs[2],
                lengths_from(builder, node.inputs[4]), nullptr, node.input(5)},
               node.attributes)[0];
  node.results = {unpad(builder, result, places_of(builder, token_offset, node.inputs[0]))};
}

void import_multi_head(Import& node) {
  Builder& builder = node.builder;
  Value* token_offset = node.required(4);
  const auto padded = [&](size_t index) { return pad(builder, node.input(index), token_offset); };
  Value* result = delegate(node, "com.microsoft.MultiHeadAttention",
                           {padded(0), padded(1), padded(2), node.input(3),
                            lengths_from(builder, node.required(5)), node.input(6)},
                           node.attributes)[0];
  node.results = {unpad(builder, result, places_of(builder, token_offset, node.inputs[0]))};
}

}  // namespace

constexpr auto packed_attention_table = std::to_array<Operator>({
    {.name = "com.microsoft.RemovePadding",
     .min_inputs = 2,
     .max_inputs = 2,
     .max_outputs = 4,
     .import = import_remove_padding},
    {.name = "com.microsoft.RestorePadding",
     .min_inputs = 2,
     .max_inputs = 2,
     .import = import_restore_padding},
    {.name = "com.microsoft.PackedAttention",
     .min_inputs = 5,
     .max_inputs = 6,
     .attributes = "num_heads qkv_hidden_sizes scale",
     .import = import_attention},
    {.name = "com.microsoft.PackedMultiHeadAttention",
     .max_inputs = 7,
     .attributes = "mask_filter_value num_heads scale",
     .import = import_multi_head},
});
extern constexpr OperatorTable packed_attention_operators = packed_attention_table;

}  // namespace tenon
