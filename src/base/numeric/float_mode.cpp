// The registers are read and written directly. <cfenv> knows nothing of denormals, and takes longer
// to save a mode than a small model takes to run.

#include "base/numeric/float_mode.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <cfenv>

namespace tenon {
namespace {

/// The mode and the exception flags.
using State = std::uint64_t;

#if defined(__x86_64__)

constexpr State flag_bits = 0x3f;
/// All traps are masked.
constexpr State plain_mode = 0x1f80;
/// For operands, and for results.
constexpr State flush_bits = 0x40 | 0x8000;

State read_state() {
  return _mm_getcsr();
}

void write_state(State state) {
  _mm_setcsr(static_cast<unsigned>(state));
}

#elif defined(__aarch64__)

/// FPSR is above FPCR.
constexpr State flag_bits = ~State{0} << 32;
constexpr State plain_mode = 0;
constexpr State flush_bits = 1 << 24;

State read_state() {
  State control = 0;
  State status = 0;
  asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control), "=r"(status));
  return status << 32 | control;
}

void write_state(State state) {
  asm volatile("msr fpcr, %0\n\tmsr fpsr, %1" ::"r"(state & ~flag_bits), "r"(state >> 32));
}

#else

/// The flags are above the rounding direction.
constexpr State flag_bits = ~State{0} << 32;
constexpr State plain_mode = FE_TONEAREST;
constexpr State flush_bits = 0;

State read_state() {
  return static_cast<State>(std::fetestexcept(FE_ALL_EXCEPT)) << 32 | std::fegetround();
}

void write_state(State state) {
  std::fesetround(static_cast<int>(state & ~flag_bits));
  std::feclearexcept(FE_ALL_EXCEPT & ~static_cast<int>(state >> 32));
}

#endif

/// Returns the state before. Writing is the slow part, and is seldom needed.
State change_mode(Flushing flushing) {
  const State old = read_state();
  const State wanted =
      (old & flag_bits) | plain_mode | (flushing == Flushing::all ? flush_bits : 0);
  if (wanted != old) {
    write_state(wanted);
  }
  return old;
}

}  // namespace

FloatModeScope::FloatModeScope(Flushing flushing) : outer_(change_mode(flushing)) {}

FloatModeScope::~FloatModeScope() {
  if (read_state() != outer_) {
    write_state(outer_);
  }
}

Flushing current_flushing() {
  return (read_state() & flush_bits) != 0 ? Flushing::all : Flushing::none;
}

void set_float_mode(Flushing flushing) {
  change_mode(flushing);
}

}  // namespace tenon
