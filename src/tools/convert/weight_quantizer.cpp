#include "tools/convert/weight_quantizer.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric/elements.h"
#include "base/numeric/round_to_half.h"
#include "base/shape.h"
#include "base/text/text.h"
#include "base/threads/thread_pool.h"
#include "primitives/quantized_gemm.h"

namespace tenon::conversion {
namespace {

using enum ElementType;
using onnx::Weight;

constexpr float largest_int8 = 127;
/// Keeps a scale's reciprocal finite.
constexpr float least_scale = 1e-30F;
constexpr int middle_int4 = 8;
constexpr int64_t longest_block = 256;

/// To the nearest integer, for small numbers. Unlike std::nearbyint(), it becomes vector code.
float round_small(float value) {
  constexpr float shift = 0x1.8p23F;
  return value + shift - shift;
}

Tensor load_floats(std::string_view name, const Weight& weight) {
  Tensor floats = weight.load();
  if (weight.type != float32) {
    floats = make_tensor(float32, weight.shape, elements_of<double>(floats));
  }
  if (!std::ranges::all_of(floats.values<float>(),
                           [](float value) { return std::isfinite(value); })) {
    fail(ErrorCode::invalid_argument,
         "cannot quantise the weights {}, which are not all finite; exclude the node that reads "
         "them",
         in_quotes(name));
  }
  return floats;
}

std::vector<Tensor> compute_int8(const Tensor& floats, int64_t axis, std::vector<float> scales) {
  const Shape& shape = floats.shape();
  const int64_t channels = shape[axis];
  const int64_t outer = element_count(std::span(shape).first(axis));
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  const auto for_each_element = [&](auto visit) {
    for (int64_t index = 0, round = 0; round < outer; ++round) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (const int64_t end = index + inner; index < end; ++index) {
          visit(index, scales[channel]);
        }
      }
    }
  };
  const std::span<const float> values = floats.values<float>();
  scales.resize(channels);
  std::ranges::replace_if(scales, [](float scale) { return scale < least_scale; }, least_scale);
  for_each_element([&](int64_t index, float& scale) {
    scale = std::max(scale, std::abs(values[index]) * (1 / largest_int8));
  });
  Tensor quants(int8, shape);
  const std::span<std::int8_t> bytes = quants.values<std::int8_t>();
  for_each_element([&](int64_t index, float scale) {
    bytes[index] = static_cast<std::int8_t>(round_small(values[index] / scale));
  });
  return {quants, Tensor::from({channels}, scales)};
}

std::vector<Tensor> compute_float8(const Tensor& floats, int64_t axis, ElementType scale_type) {
  const int64_t columns = floats.shape()[1];
  const auto channel_of = [&](int64_t index) {
    return axis == 0 ? index / columns : index % columns;
  };
  std::vector<double> values = elements_of<double>(floats);
  std::vector<double> scales(floats.shape()[axis]);
  for (int64_t index = 0; index < floats.size(); ++index) {
    double& largest = scales[channel_of(index)];
    largest = std::max(largest, std::abs(values[index]));
  }
  std::ranges::transform(scales, scales.begin(), float8_scale);
  for (int64_t index = 0; index < floats.size(); ++index) {
    values[index] /= scales[channel_of(index)];
  }
  return {make_tensor(float8e4m3fn, floats.shape(), values),
          make_tensor(scale_type, {std::ssize(scales)}, scales)};
}

float int4_quant(float scaled) {
  const float held = scaled < -8 ? -8 : scaled;
  return round_small(held > 7 ? 7 : held);
}

/// The usual scale gives the weight of the largest magnitude the code -8. This tries a few codes
/// around that, fits a scale to each by least squares, and keeps the one with the least error.
/// Each weight counts by its square, since a model suffers most from errors in its large ones.
float best_scale(std::span<const float> block) {
  static constexpr std::array<float, 8> peak_quants = {-8,    -7.7F, -7.4F, -7,
                                                       -8.3F, -8.6F, -8.9F, 7};
  float peak = 0;
  for (const float value : block) {
    peak = std::abs(value) > std::abs(peak) ? value : peak;
  }
  if (std::abs(peak) < least_scale) {
    return 0;
  }
  std::array<float, peak_quants.size()> products{};
  std::array<float, peak_quants.size()> squares{};
  for (const float value : block) {
    const float share = value / peak;
    const float importance = share * share;
#pragma GCC unroll 1
    for (size_t trial = 0; trial < peak_quants.size(); ++trial) {
      const float quant = int4_quant(share * peak_quants[trial]);
      products[trial] += importance * quant * share;
      squares[trial] += importance * quant * quant;
    }
  }
  const auto gain = [&](size_t trial) {
    return products[trial] * products[trial] / squares[trial];
  };
  size_t best = 0;
  for (size_t trial = 1; trial < peak_quants.size(); ++trial) {
    best = gain(trial) > gain(best) ? trial : best;
  }
  return peak * (products[best] / squares[best]);
}

std::vector<Tensor> compute_int4(const Tensor& floats, int64_t k_axis, int64_t block_size,
                                 int threads) {
  const int64_t k_size = floats.shape()[k_axis];
  const int64_t columns = floats.shape()[1 - k_axis];
  const int64_t k_stride = k_axis == 0 ? columns : 1;
  const int64_t column_stride = k_axis == 0 ? 1 : k_size;
  const int64_t blocks = ceil_div(k_size, block_size);
  Tensor quants(uint8, {columns, blocks, block_size / 2});
  Tensor scales(float32, {columns, blocks});
  const float* values = floats.values<float>().data();
  std::uint8_t* all_bytes = quants.values<std::uint8_t>().data();
  float* all_scales = scales.values<float>().data();
  parallel_for(threads, blocks, [&](int64_t block, int /*slot*/) {
    const int64_t first = block * block_size;
    const int64_t count = std::min(block_size, k_size - first);
    std::array<float, longest_block> own{};
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t index = 0; index < count; ++index) {
        own[index] = values[column * column_stride + (first + index) * k_stride];
      }
      const float scale = best_scale(std::span(own).first(count));
      const float inverse = scale == 0 ? 0 : 1 / scale;
      const auto quant = [&](int64_t index) {
        return static_cast<int>(int4_quant(own[index] * inverse)) + middle_int4;
      };
      all_scales[column * blocks + block] = scale;
      std::uint8_t* bytes = all_bytes + (column * blocks + block) * block_size / 2;
      for (int64_t pair = 0; pair < block_size / 2; ++pair) {
        bytes[pair] = static_cast<std::uint8_t>(quant(2 * pair) | quant(2 * pair + 1) << 4);
      }
    }
  });
  return {quants, scales};
}

}  // namespace

Quants to_int8(std::string_view name, const Weight& weights, int64_t axis,
               const std::vector<float>& least_scales) {
  const std::vector<Weight> parts = onnx::computed_together(
      {{int8, weights.shape, {}}, {float32, {weights.shape[axis]}, {}}},
      [=] { return compute_int8(load_floats(name, weights), axis, least_scales); });
  return {parts[0], parts[1]};
}

double float8_scale(double largest_magnitude) {
  constexpr double least_float16 = 0x1p-24;
  return std::exp2(
      std::ceil(std::log2(std::max(largest_magnitude / largest_float8, least_float16))));
}

Quants to_float8(std::string_view name, const Weight& matrix, int64_t axis) {
  const std::vector<Weight> parts = onnx::computed_together(
      {{float8e4m3fn, matrix.shape, {}}, {matrix.type, {matrix.shape[axis]}, {}}},
      [=] { return compute_float8(load_floats(name, matrix), axis, matrix.type); });
  return {parts[0], parts[1]};
}

Quants to_int4(std::string_view name, const Weight& matrix, int64_t k_axis, int64_t block_size,
               int threads) {
  const int64_t columns = matrix.shape[1 - k_axis];
  const int64_t blocks = ceil_div(matrix.shape[k_axis], block_size);
  const auto compute = [=] {
    std::vector<Tensor> parts =
        compute_int4(load_floats(name, matrix), k_axis, block_size, threads);
    if (matrix.type != float32) {
      parts[1] = round_to_half(parts[1], matrix.type, 1);
    }
    return parts;
  };
  const std::vector<Weight> parts = onnx::computed_together(
      {{uint8, {columns, blocks, block_size / 2}, {}}, {matrix.type, {columns, blocks}, {}}},
      compute);
  return {parts[0], parts[1]};
}

}  // namespace tenon::conversion
