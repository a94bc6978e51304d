#pragma once

// The processor's floating-point mode, which each thread has for itself.

#include <cstdint>

namespace tenon {

/// Which denormal numbers count as zero. On Arm `operands` means `all`, and processors other than
/// that and x86-64 keep denormals whatever is asked.
enum class Flushing : std::uint8_t { none, operands, all };

/// While it lives, the thread rounds to the nearest, traps nothing, and flushes as asked. Then it
/// has its old mode again, and its old exception flags.
class FloatModeScope {
 public:
  explicit FloatModeScope(Flushing flushing = Flushing::none);
  ~FloatModeScope();
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  std::uint64_t outer_;
};

Flushing current_flushing();

/// The mode of a FloatModeScope, for good. It is for the library's own threads.
void set_float_mode(Flushing flushing);

/// Whether multiplying a denormal takes this processor tens of times as long as any other number.
/// TENON_SLOW_DENORMALS, at 0 or 1, overrides it.
bool has_slow_denormals();

}  // namespace tenon
