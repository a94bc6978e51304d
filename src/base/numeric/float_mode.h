#pragma once

// The processor's floating-point mode, which each thread has for itself.

#include <cstdint>

namespace tenon {

/// Which denormal numbers count as zero. Processors other than x86-64 and 64-bit Arm keep them
/// whatever is asked.
enum class Flushing : std::uint8_t { none, all };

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

}  // namespace tenon
