#pragma once

// The SIMD kernels that turn rows of floats into other types, and back.

#include "base/os/processor.h"
#include "primitives/quantized_gemm.h"

namespace tenon::cpu {

/// The kernels work on uint8, which int8 becomes when this bit is turned.
inline std::uint8_t flip_of(const Quantization& quants) {
  return quants.type == ElementType::int8 ? 0x80 : 0;
}

struct ConversionKernels {
  /// From and to float16 or bfloat16.
  void (*widen_row)(ElementType type, const void* input, float* output, int64_t count);
  void (*narrow_row)(ElementType type, const float* input, void* output, int64_t count);
  /// (q - zero) * scale.
  void (*dequantize_row)(const Quantization&, const void* quants, float* output, int64_t count);
  /// round(x / scale) + zero, saturated. NaN gives the quantised value 0.
  void (*quantize_row)(const Quantization&, const float* input, void* quants, int64_t count);
};

ConversionKernels conversion_kernels(Isa isa);

}  // namespace tenon::cpu
