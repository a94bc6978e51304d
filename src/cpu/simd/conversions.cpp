#include "cpu/device/widening.h"
#include "cpu/simd/conversion_kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/conversions.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using Halves = hn::Rebind<hwy::float16_t, Tag>;

HWY_FLATTEN void widen_row(ElementType type, const void* input, float* output, int64_t count) {
  int64_t done = 0;
  const auto widen_vectors = [&](const auto* halves) HWY_ATTR {
#pragma GCC unroll 4
    for (; done + lanes <= count; done += lanes) {
      store(load(halves + done), output + done);
    }
  };
  if (type == ElementType::bfloat16 && lanes > 1) {
    widen_vectors(static_cast<const hwy::bfloat16_t*>(input));
  } else if (type == ElementType::float16 && converts_float16) {
    widen_vectors(static_cast<const hwy::float16_t*>(input));
  }
  widen(type, static_cast<const std::uint16_t*>(input) + done, output + done, count - done);
}

HWY_FLATTEN void narrow_row(ElementType type, const float* input, void* output, int64_t count) {
  int64_t done = 0;
  for (; converts_float16 && type == ElementType::float16 && done + lanes <= count; done += lanes) {
    hn::StoreU(hn::DemoteTo(Halves(), load(input + done)), Halves(),
               static_cast<hwy::float16_t*>(output) + done);
  }
  narrow(type, input + done, static_cast<std::uint16_t*>(output) + done, count - done);
}

HWY_FLATTEN void dequantize_row(const Quantization& quantization, const void* input, float* output,
                                int64_t length) {
  const Quants quants(quantization);
  const Vector scale = splat(quantization.scale);
  for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
    const Vector distance = quants.load(static_cast<const std::uint8_t*>(input) + start, count);
    store(distance * scale, output + start, count);
  });
}

HWY_FLATTEN void quantize_row(const Quantization& quantization, const float* input, void* output,
                              int64_t length) {
  const Quants quants(quantization);
  const Vector scale = splat(quantization.scale);
  const Vector for_nan = splat(static_cast<float>(-quantization.zero));
  auto* target = static_cast<std::uint8_t*>(output);
  for (; length >= 4 * lanes; length -= 4 * lanes, input += 4 * lanes, target += 4 * lanes) {
    Vector distances[4];
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) {
      const Vector distance = load(input + v * lanes) / scale;
      distances[v] = hn::IfThenElse(hn::IsNaN(distance), for_nan, distance);
    }
    quants.store(distances, target);
  }
  for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
    quants.store(load(input + start, count) / scale, target + start, count);
  });
}

ConversionKernels table() {
  return {widen_row, narrow_row, dequantize_row, quantize_row};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::ConversionKernels tenon::cpu::conversion_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
