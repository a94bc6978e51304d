#include "cpu/sum_finisher.h"

namespace tenon::cpu {

using std::int32_t;

Quantization input_codes(const Operation& operation, const Launch& launch) {
  const ElementType type = operation.inputs[0].type;
  int64_t zero = 0;
  if (const void* given = launch.addresses.input(QuantizedProduct::code_zero); given != nullptr) {
    load_elements(type, given, {.count = 1}, &zero);
  }
  return {type, 1, static_cast<int>(zero)};
}

SumFinisher::SumFinisher(const Kernels& kernels, QuantizedProduct product,
                         const Operation& operation, SumsToFinish::Kind kind,
                         ScratchLayout& scratch)
    : kernels_(kernels),
      product_(std::move(product)),
      operation_(operation),
      kind_(kind),
      columns_(operation.output().extent(-1)),
      offsets_(scratch.take(columns_ + kernels.lanes)),
      weight_zeros_(scratch.take(columns_ + kernels.lanes)),
      scales_(scratch.take(columns_ + kernels.lanes)),
      bias_(scratch.take(columns_ + kernels.lanes)) {}

void SumFinisher::begin(const Launch& launch, const int32_t* column_terms, int factor) const {
  const auto copy_or_fill = [&]<typename T>(size_t input, T fallback, T* target) {
    const T* given = optional_input<T>(launch, input);
    T* rest = given == nullptr ? target : std::copy_n(given, columns_, target);
    std::fill(rest, target + columns_ + kernels_.lanes, fallback);
  };
  auto* offsets = offsets_.in<int32_t>(launch);
  float* scales = scales_.in(launch);
  float* bias = bias_.in(launch);
  copy_or_fill(QuantizedProduct::sum_bias, 0, offsets);
  copy_or_fill(QuantizedProduct::weight_zeros, 0, weight_zeros_.in<int32_t>(launch));
  copy_or_fill(QuantizedProduct::scales, 1.0F, scales);
  copy_or_fill(Epilogue::bias, 0.0F, bias);
  const int64_t columns = columns_;
  for (int64_t column = 0; column_terms != nullptr && column < columns; ++column) {
    // Sums wrap.
    offsets[column] = static_cast<int32_t>(
        offsets[column] - static_cast<std::uint32_t>(column_terms[column]) * factor);
  }

  float divisor = product_.rounding ? product_.rounding->to.scale : 1;
  if (product_.output && !product_.epilogue.function &&
      !operation_.inputs[Epilogue::residual].is_present()) {
    divisor = product_.output->scale;
  }
  for (int64_t column = 0; divisor != 1 && column < columns; ++column) {
    scales[column] /= divisor;
    bias[column] /= divisor;
  }
}

void SumFinisher::finish(const Launch& launch, const Part& part, Block<int32_t> sums,
                         const RowTerms* row_terms) const {
  const ElementType type = operation_.output().type;
  const int64_t corner = part.first_row * columns_ + part.first_column;
  std::byte* output = launch.addresses.output<std::byte>() + corner * (product_.output ? 1 : 4);
  const auto* residual = launch.addresses.input<std::byte>(Epilogue::residual);
  const bool has_zeros = row_terms != nullptr &&
                         optional_input<void>(launch, QuantizedProduct::weight_zeros) != nullptr;
  SumsToFinish block{
      kind_,
      {sums.data, sums.stride},
      part.rows,
      part.columns,
      row_terms,
      offsets_.in<int32_t>(launch) + part.first_column,
      has_zeros ? weight_zeros_.in<int32_t>(launch) + part.first_column : nullptr,
      scales_.in(launch) + part.first_column,
      bias_.in(launch) + part.first_column,
      {residual == nullptr ? nullptr : residual + corner * (product_.residual ? 1 : 4), columns_},
      {output, columns_},
      type};
  const std::optional<Opcode> function = product_.epilogue.function;
  // A function needs floats. If the output has none, they take the place of the sums.
  const bool goes_through_floats = function && product_.output;
  if (goes_through_floats) {
    block.output = {sums.data, sums.stride};
    block.output_type = ElementType::float32;
  }
  kernels_.finish_sums(product_, block);
  const Block<float> floats = {static_cast<float*>(block.output.data), block.output.stride};
  if (function) {
    kernels_.unary(*function, {floats.data, floats.stride}, floats, part.rows, part.columns);
  }
  for (int64_t row = 0; goes_through_floats && row < part.rows; ++row) {
    kernels_.quantize_row(*product_.output, floats.data + row * floats.stride,
                          output + row * columns_, part.columns);
  }
}

}  // namespace tenon::cpu
