// One token's work on a strip of a linear attention's state. A vector holds neighbouring columns,
// which never mix, and four vectors go down the rows together so that their sums overlap.

#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/linear_attention.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr int together = 4;

/// Calls visit(vectors, first column, count) over all the columns. `vectors` is a compile-time
/// number, and `count` is how much of each is in use.
template <typename Visitor>
HWY_INLINE void for_each_band(int64_t columns, Visitor visit) {
  int64_t first = 0;
  for (; first + together * lanes <= columns; first += together * lanes) {
    visit(std::integral_constant<int, together>(), first, lanes);
  }
  for (; first < columns; first += lanes) {
    visit(std::integral_constant<int, 1>(), first, columns - first);
  }
}

HWY_FLATTEN void read_state(const StateStrip& strip, const float* weights, float scale,
                            float* output) {
  const StateStrip state = strip;
  for_each_band(state.columns, [&](auto vectors, int64_t first, int64_t count) HWY_ATTR {
    Vector sums[together] = {splat(0), splat(0), splat(0), splat(0)};
    for (int64_t row = 0; row < state.rows; ++row) {
      const float* source = state.data + row * state.stride + first;
#pragma GCC unroll 4
      for (int index = 0; index < vectors.value; ++index) {
        sums[index] =
            hn::MulAdd(splat(weights[row]), load(source + index * lanes, count), sums[index]);
      }
    }
    for (int index = 0; index < vectors.value; ++index) {
      store(sums[index] * splat(scale), output + first + index * lanes, count);
    }
  });
}

HWY_FLATTEN void write_state(const StateStrip& strip, const float* gates, const float* key,
                             const float* update) {
  const StateStrip state = strip;
  for (int64_t row = 0; row < state.rows; ++row) {
    float* target = state.data + row * state.stride;
    const Vector gate = splat(gates[row]);
    const Vector weight = splat(key[row]);
    for_each_vector(state.columns, [&](int64_t column, int64_t count) HWY_ATTR {
      const Vector kept = gate * load(target + column, count);
      store(hn::MulAdd(weight, load(update + column, count), kept), target + column, count);
    });
  }
}

StateKernels table() {
  return {read_state, write_state};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::StateKernels tenon::cpu::state_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
