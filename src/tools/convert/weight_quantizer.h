#pragma once

// Weights of floats as integer codes. Nothing is computed until the results are read.

#include "onnx/weight.h"

namespace tenon::conversion {

struct Codes {
  onnx::Weight codes;
  onnx::Weight scales;
};

/// int8 codes of the same shape, from -127 to 127, and a float32 scale for each position along
/// `axis`. `least_scales` is empty, or has one for each too. `name` is for messages.
Codes to_int8(std::string_view name, const onnx::Weight& weights, int64_t axis,
              const std::vector<float>& least_scales = {});

/// The 4-bit codes and the scales of a matrix, as MatMulNBits takes them without zero points.
/// The scales have the matrix's type.
Codes to_int4(std::string_view name, const onnx::Weight& matrix, int64_t depth_axis,
              int64_t block_size, int threads);

}  // namespace tenon::conversion
