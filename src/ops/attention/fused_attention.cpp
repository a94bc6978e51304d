// FusedAttention: softmax(scale * query x key + mask) x value, as the rewrites recognise it.
//
// The inputs are those of the two MatMuls that it stands for, so the key comes transposed, as
// [..., head size, keys]. They have two axes or more, and broadcast just as they did in the plain
// graph. After the mask may come the `lengths` of KeptTokens. With a `group`, there are four axes,
// and each head of the keys and values stands for that many.

#include "ops/attention/attend.h"
#include "ops/framework/lowering.h"
#include "ops/linalg/matmul.h"

namespace tenon {
namespace {

constexpr size_t lengths_input = 4;

ElementType attention_type(const Inference& inference) {
  const InputFacts floats(inference.inputs.begin(), inference.inputs.begin() + lengths_input);
  return common_type({inference.attributes, floats, {}});
}

Dims multiply(const Dims& left, const Dims& right) {
  std::optional<Dims> shape = matmul_result_shape(left, right);
  if (!shape) {
    reject("cannot multiply {} by {}", to_string(left), to_string(right));
  }
  return std::move(*shape);
}

void attention_shape(Inference& inference) {
  const auto with_all_heads = [&](size_t input) {
    Dims shape = inference.shape(input);
    if (inference.attributes.has("group")) {
      shape[1] = shape[1] * inference.attributes.required<int64_t>("group");
    }
    return shape;
  };
  Dims scores = multiply(inference.shape(0), with_all_heads(1));
  if (inference.has(3)) {
    scores = broadcast_shapes(scores, inference.shape(3));
  }
  inference.set_shape(multiply(scores, with_all_heads(2)));
}

void lower_attention(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  Shape shape = lowering.output_shape();
  shape.insert(shape.begin(), std::max<size_t>(shape.size(), 4) - shape.size(), 1);
  const Shape batch(shape.begin(), shape.end() - 3);
  const int64_t heads = shape[batch.size()];
  const auto as_heads = [&](const View& view, int64_t count, int64_t rows, int64_t columns) {
    Shape whole = batch;
    whole.insert(whole.end(), {count, rows, columns});
    const View spread = broadcast_to(view, whole);
    return batch.size() == 1 || !view.is_present()
               ? spread
               : recorder.reshape(spread, {element_count(batch), count, rows, columns});
  };
  // The mask may have more queries, or more keys, than the matmul that it is added to.
  const int64_t queries = shape[batch.size() + 1];
  const int64_t keys = lowering.input(2).extent(-2);
  const int64_t head_size = lowering.input(0).extent(-1);
  const int64_t key_heads = heads / lowering.attributes().integer("group", 1);
  const View query = as_heads(lowering.input(0), heads, queries, head_size);
  const View key = as_heads(transpose_matrices(lowering.input(1)), key_heads, keys, head_size);
  const View value = as_heads(lowering.input(2), key_heads, keys, shape.back());
  Attention attention{lowering.attributes().required<float>("scale"),
                      lowering.attributes().flag("nan_weights_to_zero")};
  attention.softcap = lowering.attributes().real("softcap", 0);
  AttentionOperands operands{query, key, value, as_heads(lowering.input(3), heads, queries, keys)};
  if (lowering.facts.has(lengths_input) && lowering.facts.shape(lengths_input)[0] != 0) {
    attention.alignment = Attention::Alignment::padded_end;
    operands.key_lengths = lowering.input(lengths_input);
  }
  const View result = attend(recorder, attention, operands);
  lowering.results = {recorder.reshape(result, lowering.output_shape())};
}

}  // namespace

constexpr auto fused_attention_table = std::to_array<Operator>({
    {.name = "FusedAttention",
     .accepts = Accepts::floats,
     .internal = true,
     .traits = {.role = Role::gemm,
                .widening = Widening::in_chain,
                .mask_inputs = InputSet::only(3)},
     .type = attention_type,
     .shape = attention_shape,
     .lower = lower_attention},
});
extern constexpr OperatorTable fused_attention_operators = fused_attention_table;

}  // namespace tenon
