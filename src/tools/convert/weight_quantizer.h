#pragma once

// Weights of floats as integer values. Nothing is computed until the results are read.

#include "onnx/weight.h"

namespace tenon::conversion {

struct Quants {
  onnx::Weight quants;
  onnx::Weight scales;
};

/// int8 values of the same shape, from -127 to 127, and a float32 scale for each position along
/// `axis`. `least_scales` is empty, or has one for each too. `name` is for messages.
Quants to_int8(std::string_view name, const onnx::Weight& weights, int64_t axis,
               const std::vector<float>& least_scales = {});

/// A power of two, so that scaling rounds nothing. It is within the range of a float16.
double float8_scale(double largest_magnitude);

/// A matrix as float8e4m3fn, and a scale of its own type for each position along `axis`.
Quants to_float8(std::string_view name, const onnx::Weight& matrix, int64_t axis);

/// The 4-bit values and the scales of a matrix, as MatMulNBits takes them without zero points.
/// The scales have the matrix's type.
Quants to_int4(std::string_view name, const onnx::Weight& matrix, int64_t k_axis,
               int64_t block_size, int threads);

}  // namespace tenon::conversion
