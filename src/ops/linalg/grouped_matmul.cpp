// GroupedMatMul: each row times the few matrices, of many, that it chose.

#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

ElementType grouped_type(const Inference& inference) {
  expect_one_type(inference, {0, 1, 3});
  expect_indices(inference, 2, "group_indices");
  return inference.input(0).type;
}

void grouped_shape(Inference& inference) {
  expect_rank(inference, 1, "the weights", 3);
  Dims weights = inference.shape(1);
  if (inference.attributes.flag("transB")) {
    std::swap(weights[1], weights[2]);
  }
  expect_shape(inference, 0, "the input", {any_size(), weights[1]});
  expect_shape(inference, 2, "group_indices", {inference.shape(0)[0], any_size()});
  expect_shape(inference, 3, "the bias", {weights[0], weights[2]});
  inference.set_shape({inference.shape(0)[0], inference.shape(2)[1], weights[2]});
}

void lower_grouped(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  View weights = lowering.input(1);
  // A copy would read the matrices that nothing chose.
  if (weights.stride(-1) != 1 && weights.stride(-2) != 1) {
    weights = recorder.dense(weights);
  }
  if (lowering.attributes().flag("transB")) {
    weights = transpose_matrices(weights);
  }
  const View choices = cast_view(recorder, lowering.input(2), ElementType::int64);
  const View result = recorder.allocate(weights.type, lowering.output_shape());
  recorder.emit(GroupedMatMul{},
                {recorder.dense(lowering.input(0)), weights, recorder.dense(choices),
                 recorder.dense(lowering.input(3))},
                reinterpret(result, {choices.size(), result.shape[2]}));
  lowering.results = {result};
}

WeightUse grouped_weight_use(const Node& node, size_t input) {
  if (input != 1 || node.inputs[1]->fact.rank() != 3) {
    return {};
  }
  return {node.attributes.flag("transB") ? WeightUse::Kind::transposed_right_matrix
                                         : WeightUse::Kind::right_matrix};
}

}  // namespace

constexpr auto grouped_matmul_table = std::to_array<Operator>({
    {.name = "GroupedMatMul",
     .min_inputs = 3,
     .max_inputs = 4,
     .attributes = "transB",
     .accepts = Accepts::floats,
     .traits = {.role = Role::gemm},
     .type = grouped_type,
     .shape = grouped_shape,
     .lower = lower_grouped,
     .weight_use = grouped_weight_use},
});
extern constexpr OperatorTable grouped_matmul_operators = grouped_matmul_table;

}  // namespace tenon
