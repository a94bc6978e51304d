#pragma once

namespace tenon {

/// What a back end does well, as far as that decides which rewrites pay.
struct Abilities {
  /// It has fast kernels for QuantizedProduct and BlockMatMul.
  bool multiplies_codes = false;
  /// It has no arithmetic in the half types, so it is quickest to stay in float32 between steps.
  bool widens_halves = false;
};

}  // namespace tenon
