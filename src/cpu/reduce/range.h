#pragma once

// The least and the largest of one tensor, as a quantiser asks for them.

#include <atomic>

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// Threads add their pieces to it, in any order.
class SharedExtremes {
 public:
  void include(Extremes piece);
  /// For Reduce::Kind::minimum or maximum.
  float of(Reduce::Kind kind) const;

 private:
  std::atomic<float> least_ = std::numeric_limits<float>::infinity();
  std::atomic<float> largest_ = -std::numeric_limits<float>::infinity();
};

}  // namespace tenon::cpu
