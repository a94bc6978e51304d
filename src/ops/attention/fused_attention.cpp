// FusedAttention: softmax(scale * query x key + mask) x value, as the rewrites recognise it.
//
// The inputs are those of the two MatMuls that it stands for, so the key comes transposed, as
// [..., head size, keys]. They have two to four axes, and broadcast just as they did in the plain
// graph. After the mask may come the `lengths` of KeptTokens.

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
  Dims scores = multiply(inference.shape(0), inference.shape(1));
  if (inference.has(3)) {
    scores = broadcast_shapes(scores, inference.shape(3));
  }
  inference.set_shape(multiply(scores, inference.shape(2)));
}

void lower_attention(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  Shape shape = lowering.output_shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const auto as_heads = [&](const View& view) {
    return broadcast_to(view, {shape[0], shape[1], view.extent(-2), view.extent(-1)});
  };
  // The mask may have more queries, or more keys, than the matmul that it is added to.
  const int64_t head_size = lowering.input(0).extent(-1);
  const View value = as_heads(lowering.input(2));
  const View query = broadcast_to(lowering.input(0), {shape[0], shape[1], shape[2], head_size});
  const View key = broadcast_to(transpose_matrices(lowering.input(1)),
                                {shape[0], shape[1], value.shape[2], head_size});
  Attention attention{lowering.attributes().required<float>("scale"),
                      lowering.attributes().flag("nan_weights_to_zero")};
  AttentionOperands operands{query, key, value, lowering.input(3)};
  if (lowering.facts.has(lengths_input) && lowering.facts.shape(lengths_input)[0] != 0) {
    attention.alignment = Attention::Alignment::padded_end;
    operands.key_lengths = lowering.input(lengths_input);
  }
  const View result = attend(recorder, attention, operands);
  lowering.results = {recorder.reshape(result, lowering.output_shape())};
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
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
extern constexpr OperatorTable fused_attention_operators = operators;

}  // namespace tenon
