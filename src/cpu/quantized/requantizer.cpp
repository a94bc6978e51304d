#include "cpu/quantized/requantizer.h"

#include "cpu/reduce/range.h"

namespace tenon::cpu {

using std::int32_t;

Quantization input_quants(const Operation& operation, const Launch& launch) {
  const ElementType type = operation.inputs[0].type;
  int64_t zero = 0;
  if (const void* given = launch.addresses.input(QuantizedGemm::input_zero_point);
      given != nullptr) {
    load_elements(type, given, {.count = 1}, &zero);
  }
  return {type, 1, static_cast<int>(zero)};
}

Requantizer::Requantizer(const Kernels& kernels, QuantizedGemm gemm, const Operation& operation,
                         SumsToFinish::Kind kind)
    : kernels_(kernels),
      gemm_(std::move(gemm)),
      operation_(operation),
      kind_(kind),
      columns_(operation.output().extent(-1)) {}

void Requantizer::finish(const Launch& launch, const Part& part, Block<int32_t> sums,
                         const SumTerms& terms) const {
  const ElementType type = operation_.output().type;
  const int64_t corner = part.first_row * columns_ + part.first_column;
  std::byte* output = launch.addresses.output<std::byte>() + corner * (gemm_.output ? 1 : 4);
  const auto* residual = launch.addresses.input<std::byte>(Epilogue::residual);
  SumsToFinish block{
      kind_,
      {sums.data, sums.stride},
      part.rows,
      part.columns,
      terms,
      from_column<int32_t>(launch, QuantizedGemm::sum_bias, part.first_column),
      from_column<int32_t>(launch, QuantizedGemm::weight_zeros, part.first_column),
      from_column<float>(launch, QuantizedGemm::scales, part.first_column),
      from_column<float>(launch, Epilogue::bias, part.first_column),
      {residual == nullptr ? nullptr : residual + corner * (gemm_.residual ? 1 : 4), columns_},
      {output, columns_},
      type};
  // A function needs floats. If the output has none, they take the place of the sums.
  const bool goes_through_floats = gemm_.epilogue.function && gemm_.output;
  if (goes_through_floats) {
    block.output = {sums.data, sums.stride};
    block.output_type = ElementType::float32;
  }
  kernels_.finish_sums(gemm_, block);
  const Block<float> floats = {static_cast<float*>(block.output.data), block.output.stride};
  kernels_.activate(gemm_.epilogue, floats, part.rows, part.columns);
  if (operation_.outputs.size() > 1) {
    launch.addresses.output<SharedExtremes>(1)->include(
        kernels_.find_extremes({floats.data, floats.stride}, part.rows, part.columns));
  }
  for (int64_t row = 0; goes_through_floats && row < part.rows; ++row) {
    kernels_.quantize_row(*gemm_.output, floats.data + row * floats.stride, output + row * columns_,
                          part.columns);
  }
}

}  // namespace tenon::cpu
