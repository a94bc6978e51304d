// FusedAttention: softmax(scale * query x key + mask) x value, as the rewrites recognise it.
//
// The inputs are those of the two MatMuls that it stands for, so the key comes transposed, as
// [..., depth, keys]. They have two to four axes, and broadcast just as they did in the plain
// graph.

#include "ops/core/lowering.h"
#include "ops/matmul.h"

namespace tenon {
namespace {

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
  // Broadcast last, so that a copy is no larger than its source.
  const auto as_heads = [&](View view, int64_t rows, int64_t columns) {
    if (!view.is_present()) {
      return view;
    }
    Shape widened = view.shape;
    widened.resize(std::max<size_t>(widened.size(), 1));
    widened.back() = columns;
    view = broadcast_to(view, widened);
    if (view.stride(-1) != 1 && columns > 1) {
      view = recorder.dense(view);
    }
    view = broadcast_to(view, {shape[0], shape[1], rows, columns});
    view.strides.back() = 1;
    return view;
  };
  const View query = lowering.input(0);
  const View value = lowering.input(2);
  const int64_t depth = query.extent(-1);
  const int64_t keys = value.extent(-2);
  const std::vector<View> inputs = {as_heads(query, shape[2], depth),
                                    as_heads(transpose_matrices(lowering.input(1)), keys, depth),
                                    as_heads(value, keys, shape[3]),
                                    as_heads(lowering.input(3), shape[2], keys)};
  // With the heads innermost, the Transpose and Reshape that follow in a transformer are free.
  const View result = recorder.allocate(query.type, shape, {0, 2, 1, 3});
  recorder.emit(Attention{lowering.attributes().required<float>("scale"),
                          lowering.attributes().flag("nan_weights_to_zero")},
                inputs, result);
  lowering.results = {recorder.reshape(result, lowering.output_shape())};
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "FusedAttention",
     .accepts = Accepts::floats,
     .internal = true,
     .type = common_type,
     .shape = attention_shape,
     .lower = lower_attention},
});

}  // namespace

std::span<const Operator> attention_operators() {
  return operators;
}

}  // namespace tenon
