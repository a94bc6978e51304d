#pragma once

#include "cuda/jit/kernel.h"
#include "cuda/quantized/quantized_parameters.h"

namespace tenon::cuda {

/// What block_matmul.cu is compiled for.
struct BlockForm {
  ElementType type;
  int64_t bits;
  int64_t block_size;
  bool has_zeros;
  int capability;

  bool uses_tensor_cores() const { return is_half(type) && capability >= 80; }
  /// Whether there is a kernel for a single row.
  bool takes_row() const { return uses_tensor_cores() && bits == 4 && block_size >= 32; }
};

std::string block_matmul_source(const BlockForm& form);

/// The quantised values, scales or zeros of a BlockMatMul, rearranged as block_parameters.h says.
Tensor pack_block_weights(const Tensor& weights);

/// What the kernels of a QuantizedGemm are compiled for.
struct QuantizedKernelForm {
  ElementType input;
  ElementType result;
  /// `undefined` if there is none.
  ElementType residual = ElementType::undefined;
  bool rounds = false;
  bool clamps = false;
  Activation function = Activation::none;
  /// How many neighbouring results can be moved as one: 1, 4, 8 or 16.
  int64_t aligned = 1;
};

std::string quantized_groups_source(const QuantizedKernelForm& form);
std::string quantized_tiles_source(const QuantizedKernelForm& form, int capability);
std::string quantized_hopper_source(const QuantizedKernelForm& form, const Tiling& tiling,
                                    int step_bytes);

/// Starts a GEMM whose input has whole vectors of channels.
using QuantizedRun = std::function<void(const Launch&, const QuantizedArguments&)>;

/// Empty if the GPU or the windows do not suit it. The weights have no zeros.
QuantizedRun prepare_quantized_hopper(const Gpu& gpu, const QuantizedKernelForm& form,
                                      const QuantizedArguments& a);

/// What requantize.cuh wants defined.
std::string quantized_form_source(const QuantizedKernelForm& form);

/// The weights of a QuantizedGemm, rearranged as quantized_parameters.h says.
Tensor pack_quant_filters(const Tensor& filters, int64_t groups);

}  // namespace tenon::cuda
