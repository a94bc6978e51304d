// Names and small helpers for vectors of float32. Highway compiles this once for each target, hence
// the guard that toggles.

#if defined(TENON_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_VECTORS_INL
#undef TENON_VECTORS_INL
#else
#define TENON_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;

constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(Tag()));
/// The width of a panel of weights: four vectors with 32 registers, and two with 16.
constexpr int panel_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr std::int64_t line_floats = 16;

/// Walks through the upcoming panel at the pace that finishes it together with the current one.
struct Prefetcher {
  const char* next;
  std::int64_t step;

  HWY_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }
};

HWY_INLINE Vector splat(float value) {
  return hn::Set(Tag(), value);
}

/// Follows `= {}` on an array of vectors, which leaves them unset on Arm, where they have a
/// constructor. Elsewhere it does nothing, since GCC would zero the array in memory.
template <typename Array>
HWY_INLINE void clear([[maybe_unused]] Array& vectors) {
#if HWY_ARCH_ARM
  std::memset(static_cast<void*>(&vectors), 0, sizeof vectors);
#endif
}

HWY_INLINE Vector load(const float* source) {
  return hn::LoadU(Tag(), source);
}

HWY_INLINE void store(Vector vector, float* target) {
  hn::StoreU(vector, Tag(), target);
}

/// Reads `count` floats, at most a vector, and nothing past them. The other lanes are zero.
HWY_INLINE Vector load(const float* source, std::int64_t count) {
  if (count >= lanes) {
    return load(source);
  }
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  return Vector{_mm256_maskload_ps(source, _mm256_castps_si256(hn::FirstN(Tag(), count).raw))};
#elif HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float padded[lanes] = {};
  std::memcpy(padded, source, count * sizeof(float));
  return load(padded);
#else
  return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), source);
#endif
}

HWY_INLINE void store(Vector vector, float* target, std::int64_t count) {
  if (count >= lanes) {
    store(vector, target);
    return;
  }
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float padded[lanes];
  store(vector, padded);
  // Pieces of fixed sizes need no call, and AVX2's masked store is slow on AMD.
  std::int64_t done = 0;
#pragma GCC unroll 3
  for (std::int64_t piece = lanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) != 0) {
      std::memcpy(target + done, padded + done, piece * sizeof(float));
      done += piece;
    }
  }
#else
  hn::BlendedStore(vector, hn::FirstN(Tag(), count), Tag(), target);
#endif
}

/// These have instructions for it. Where Highway emulates float16, it loses infinity and NaN.
constexpr bool converts_float16 = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

HWY_INLINE Vector load(const hwy::float16_t* source) {
  return hn::PromoteTo(Tag(), hn::LoadU(hn::Rebind<hwy::float16_t, Tag>(), source));
}

HWY_INLINE Vector load(const hwy::bfloat16_t* source) {
  const hn::RebindToUnsigned<Tag> words;
  const auto halves =
      hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), reinterpret_cast<const std::uint16_t*>(source));
  return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(words, halves)));
}

/// `vector` with `filler` in the lanes from `count` on.
HWY_INLINE Vector fill_past(Vector vector, std::int64_t count, float filler) {
  return count >= lanes ? vector : hn::IfThenElse(hn::FirstN(Tag(), count), vector, splat(filler));
}

/// Calls visit(start, count) for each vector of a row. `count` is a constant for the whole vectors,
/// so the tests on it above cost nothing there.
template <typename Visitor>
HWY_INLINE void for_each_vector(std::int64_t length, Visitor visit) {
  std::int64_t start = 0;
  for (; start + lanes <= length; start += lanes) {
    visit(start, lanes);
  }
  if (start < length) {
    visit(start, length - start);
  }
}

/// sum += left * right, in the register that the sum has. Left to itself, GCC moves the sums of a
/// tile from register to register, which costs AVX2 a tenth of its speed.
HWY_INLINE void accumulate(Vector left, Vector right, Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#else
  sum = hn::MulAdd(left, right, sum);
#endif
}

HWY_INLINE float sum_of_lanes(Vector vector) {
  return hn::GetLane(hn::SumOfLanes(Tag(), vector));
}

/// NaN stays NaN, which Highway's Min and Max do not promise.
HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  // These instructions give their second operand if either is NaN.
  return hn::Min(high, hn::Max(low, x));
#else
  const Vector raised = hn::IfThenElse(hn::Lt(x, low), low, x);
  return hn::IfThenElse(hn::Gt(raised, high), high, raised);
#endif
}

/// NaN wins, here and in maximum().
HWY_INLINE Vector minimum(Vector left, Vector right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::IfThenElse(hn::IsNaN(left), left, hn::Min(left, right));
#else
  return hn::IfThenElse(hn::Or(hn::Lt(left, right), hn::IsNaN(left)), left, right);
#endif
}

HWY_INLINE Vector maximum(Vector left, Vector right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::IfThenElse(hn::IsNaN(left), left, hn::Max(left, right));
#else
  return hn::IfThenElse(hn::Or(hn::Gt(left, right), hn::IsNaN(left)), left, right);
#endif
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
