#include "ops/quantized/quantized_gemm.h"

#include "ops/conv/conv.h"
#include "ops/framework/view_types.h"
#include "ops/linalg/epilogue.h"
#include "ops/linalg/matmul.h"

namespace tenon {
namespace {

using enum ElementType;

ElementType result_type(const Inference& inference) {
  const auto& form = *inference.attributes.attached<QuantizedForm>(QuantizedForm::attribute);
  if (form.gives_sums) {
    return int32;
  }
  return form.output ? form.output->type : form.real;
}

/// Calls QuantizeElements or DequantizeElements.
View convert(const Lowering& lowering, std::string_view name, const View& x,
             const Quantization& quants, ElementType result) {
  const auto scalar = [](ElementType type, double value) {
    Tensor tensor(type, {});
    store_elements(type, tensor.data(), {.count = 1}, &value);
    return tensor;
  };
  return lowering.call(name, {x, scalar(float32, quants.scale), scalar(quants.type, quants.zero)},
                       {{"output_dtype", static_cast<int64_t>(result)}});
}

/// The rare case of a residual that is larger than the matmul.
View finish_apart(const Lowering& lowering, const QuantizedGemm& whole, const View& gemm,
                  const View& residual) {
  const View addend =
      whole.residual ? convert(lowering, "DequantizeElements", residual, *whole.residual, float32)
                     : residual;
  const View y = lowering.recorder.map({gemm, addend}, [&](std::span<const Term> terms) {
    return whole.epilogue.activate(terms[0] + cast(terms[1], float32));
  });
  return whole.output ? convert(lowering, "QuantizeElements", y, *whole.output, whole.output->type)
                      : cast_view(lowering.recorder, y, lowering.output_type());
}

void lower_quantized(Lowering& lowering, const GemmViews& gemm, Window window, int64_t groups) {
  Recorder& recorder = lowering.recorder;
  const QuantizedForm& form = *quantized_form_of(lowering.node);
  const QuantizedGemm whole{std::move(window), groups,        epilogue_of(lowering.node),
                            form.rounding,     form.residual, form.output};
  std::vector<View> inputs = {gemm.left, gemm.right};
  while (inputs.size() < QuantizedGemm::input_count) {
    inputs.push_back(lowering.input(inputs.size()));
  }
  if (View& scales = inputs[QuantizedGemm::scales]; scales.is_present()) {
    scales = recorder.reshape(scales, {scales.size()});
    scales = recorder.dense(broadcast_to(scales, {gemm.primitive_shape.back()}));
  }
  inputs[Epilogue::bias] = recorder.dense(inputs[Epilogue::bias]);

  const View residual = std::exchange(inputs[Epilogue::residual], {});
  if (lowering.output_shape() != gemm.shape) {
    const View result = recorder.allocate(float32, gemm.shape, gemm.order);
    recorder.emit(QuantizedGemm{whole.window, groups, {}, whole.rounding}, inputs,
                  reinterpret(result, gemm.primitive_shape));
    lowering.results = {finish_apart(lowering, whole, result, residual)};
    return;
  }
  if (residual.is_present()) {
    const View spread = recorder.dense(broadcast_to(residual, gemm.shape), gemm.order);
    inputs[Epilogue::residual] = reinterpret(spread, gemm.primitive_shape);
  }
  const View result = recorder.allocate(lowering.output_type(), gemm.shape, gemm.order);
  recorder.emit(whole, inputs, reinterpret(result, gemm.primitive_shape));
  lowering.results = {result};
}

void lower_conv(Lowering& lowering) {
  const ArrangedConv conv = arrange_conv(lowering);
  lower_quantized(lowering, conv.gemm, conv.window, conv.groups);
}

WeightUse weight_use(const Node& node, size_t input) {
  if (input != 1) {
    return {};
  }
  WeightUse use = is_operator(node, "QuantizedConv") ? conv_weight_use(node, input) : WeightUse();
  use.kind = WeightUse::Kind::quantized_filter;
  use.groups = node.attributes.integer("group", 1);
  // Winograd's algorithm has no term for the weights' zero points.
  use.unit_steps = use.unit_steps && node.input(QuantizedGemm::weight_zeros) == nullptr;
  return use;
}

}  // namespace

constexpr auto quantized_gemm_table = std::to_array<Operator>({
    {.name = "QuantizedMatMul",
     .internal = true,
     .traits = {.row_inputs = matmul_row_inputs},
     .type = result_type,
     .shape = matmul_shape,
     .lower = [](Lowering& lowering) { lower_quantized(lowering, arrange_rows(lowering), {}, 1); },
     .weight_use = weight_use},
    {.name = "QuantizedConv",
     .internal = true,
     .type = result_type,
     .shape = conv_shape,
     .lower = lower_conv,
     .weight_use = weight_use},
});
extern constexpr OperatorTable quantized_gemm_operators = quantized_gemm_table;

}  // namespace tenon
