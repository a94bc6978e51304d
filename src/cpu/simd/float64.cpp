// The functions and the GEMM of float64.

#include <cmath>

#define TENON_NEEDS_FLOAT64
#include "base/numeric/trigonometry.h"
#include "cpu/device/native_types.h"
#include "cpu/simd/targets.h"
#include "cpu/simd/typed_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/float64.cpp"
#include <hwy/foreach_target.h>
// It must follow that.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
constexpr auto double_lanes = static_cast<int64_t>(hn::MaxLanes(Doubles()));

using Reals = hn::Vec<Doubles>;

/// Near 0, where 1 - e^-2x would cancel, it is a convergent of Lambert's continued fraction.
HWY_INLINE Reals float64_tanh(Reals x) {
  const auto real = [](double value) HWY_ATTR { return hn::Set(Doubles(), value); };
  const Reals size = hn::Abs(x);
  const Reals decay = hn::Exp(Doubles(), real(-2) * hn::Min(size, real(20)));
  const Reals square = x * x;
  const auto series = [&](auto... coefficients) HWY_ATTR {
    Reals sum = real(0);
    ((sum = hn::MulAdd(sum, square, real(coefficients))), ...);
    return sum;
  };
  const auto is_near = hn::Lt(square, real(0.3));
  const Reals above =
      hn::IfThenElse(is_near, square * series(44, 12870, 810810, 11486475), decay + decay);
  const Reals below =
      hn::IfThenElse(is_near, series(45, 13860, 945945, 16216200, 34459425), real(1) + decay);
  const Reals whole = hn::IfThenElse(is_near, size, real(1));
  return hn::CopySign(whole - whole * (above / below), x);
}

/// Highway's sine and cosine hold within a range. The C library takes what is outside it, or NaN.
template <Opcode Op>
HWY_FLATTEN void map_function(const LoopOperands& operands, void* output, int64_t count) {
  using enum Opcode;
  constexpr double bound = 30'000;
  const Doubles tag;
  for (int64_t start = 0; start < count; start += double_lanes) {
    const int64_t some = std::min(count - start, double_lanes);
    const auto copy = [=](void* target, const void* source) {
      some == double_lanes ? std::memcpy(target, source, sizeof(double) * double_lanes)
                           : std::memcpy(target, source, sizeof(double) * some);
    };
    std::array<double, double_lanes> given{};
    std::array<double, double_lanes> results;
    copy(given.data(), static_cast<const std::byte*>(operands[0]) + start * sizeof(double));
    const Reals x = hn::LoadU(tag, given.data());
    const auto is_inside = hn::Le(hn::Abs(x), hn::Set(tag, bound));
    const Reals safe = hn::IfThenElseZero(is_inside, x);
    // The sine of -0 is -0.
    hn::StoreU(Op == sin   ? hn::IfThenElse(hn::Eq(x, hn::Zero(tag)), x, hn::Sin(tag, safe))
               : Op == cos ? hn::Cos(tag, safe)
                           : float64_tanh(safe),
               tag, results.data());
    for (int64_t i = 0; !hn::AllTrue(tag, is_inside) && i < some; ++i) {
      if (const double outside = given[i]; !(std::abs(outside) <= bound)) {
        results[i] = Op == sin   ? sine_of(outside)
                     : Op == cos ? cosine_of(outside)
                                 : std::tanh(outside);
      }
    }
    copy(static_cast<double*>(output) + start, results.data());
  }
}

/// The C library's, which keep more digits than Highway's.
template <Opcode Op>
void map_scalars(const LoopOperands& operands, void* output, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto x = read_element<double>(operands[0], i);
    write_element(
        output, i,
        Op == Opcode::log ? std::log(x) : std::pow(x, read_element<double>(operands[1], i)));
  }
}

/// exp(y log |x|), in float64, which leaves all of float32's digits. The C library takes the
/// infinities, NaN, and what comes of them.
HWY_FLATTEN void float32_power(const LoopOperands& operands, void* output, int64_t count) {
  const Doubles tag;
  const hn::Rebind<float, Doubles> floats;
  const auto real = [](double value) HWY_ATTR { return hn::Set(Doubles(), value); };
  for (int64_t start = 0; start < count; start += double_lanes) {
    const int64_t some = std::min(count - start, double_lanes);
    const auto copy = [=](void* target, const void* source) {
      some == double_lanes ? std::memcpy(target, source, sizeof(float) * double_lanes)
                           : std::memcpy(target, source, sizeof(float) * some);
    };
    std::array<std::array<float, double_lanes>, 3> values{};
    for (int i = 0; i < 2; ++i) {
      copy(values[i].data(), static_cast<const std::byte*>(operands[i]) + start * sizeof(float));
    }
    const Reals x = hn::PromoteTo(tag, hn::LoadU(floats, values[0].data()));
    const Reals y = hn::PromoteTo(tag, hn::LoadU(floats, values[1].data()));
    const auto is_zero = hn::Eq(x, real(0));
    // Past these bounds the result is 0 or infinite.
    const Reals exponent = y * hn::Log(tag, hn::IfThenElse(is_zero, real(1), hn::Abs(x)));
    Reals power = hn::Exp(tag, hn::Max(hn::Min(exponent, real(100)), real(-120)));
    power = hn::IfThenZeroElse(is_zero, power);
    const auto is_whole = hn::Eq(hn::Floor(y), y);
    const auto is_odd = hn::AndNot(hn::Eq(hn::Floor(y * real(0.5)), y * real(0.5)), is_whole);
    hn::StoreU(hn::DemoteTo(floats, hn::IfThenElse(is_odd, hn::CopySign(power, x), power)), floats,
               values[2].data());
    const auto has_root = hn::Or(hn::Gt(x, real(0)), hn::IfThenElseZero(is_zero, y) > real(0));
    const auto is_plain = hn::And(hn::And(hn::Or(has_root, hn::And(hn::Lt(x, real(0)), is_whole)),
                                          hn::Lt(hn::Abs(x) + hn::Abs(y), real(1e39))),
                                  hn::Lt(exponent, real(88.7)));
    if (!hn::AllTrue(tag, is_plain)) {
      std::array<double, double_lanes> marks;
      hn::StoreU(hn::IfThenElseZero(is_plain, real(1)), tag, marks.data());
      for (int64_t i = 0; i < some; ++i) {
        values[2][i] = marks[i] == 1 ? values[2][i] : std::pow(values[0][i], values[1][i]);
      }
    }
    copy(static_cast<float*>(output) + start, values[2].data());
  }
}

Loop function_for(Opcode opcode, ElementType type) {
  using enum Opcode;
  if (type != ElementType::float64) {
    return opcode == power && type == ElementType::float32 ? float32_power : nullptr;
  }
  switch (opcode) {
    case sin:
      return map_function<sin>;
    case cos:
      return map_function<cos>;
    case tanh:
      return map_function<tanh>;
    case log:
      return map_scalars<log>;
    case power:
      return map_scalars<power>;
    default:
      return nullptr;
  }
}

template <int Rows>
HWY_INLINE void multiply_rows(const Float64Gemm& gemm, int64_t first) {
  constexpr int count = Rows * panel_vectors;
  const auto output_of = [&](int i) {
    return gemm.output.data + (first + i / panel_vectors) * gemm.output.stride +
           i % panel_vectors * double_lanes;
  };
  hn::Vec<Doubles> sums[count];
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) {
    sums[i] = hn::LoadU(Doubles(), output_of(i));
  }
  for (int64_t k = 0; k < gemm.k_size; ++k) {
#pragma GCC unroll 24
    for (int i = 0; i < count; ++i) {
      const auto factor =
          read_element<double>(gemm.left.data, (first + i / panel_vectors) * gemm.left.stride + k);
      const auto weights = hn::LoadU(
          Doubles(), gemm.panel.data + k * gemm.panel.stride + i % panel_vectors * double_lanes);
      sums[i] = hn::MulAdd(hn::Set(Doubles(), factor), weights, sums[i]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) {
    hn::StoreU(sums[i], Doubles(), output_of(i));
  }
}

HWY_FLATTEN void multiply_float64(const Float64Gemm& gemm) {
  int64_t row = 0;
  for (; row + 4 <= gemm.rows; row += 4) {
    multiply_rows<4>(gemm, row);
  }
  for (; row < gemm.rows; ++row) {
    multiply_rows<1>(gemm, row);
  }
}

Float64Kernels table() {
  return {function_for, panel_vectors * double_lanes, multiply_float64};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::Float64Kernels tenon::cpu::float64_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
