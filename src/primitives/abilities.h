#pragma once

namespace tenon {

/// What a back end does well, as far as that decides which rewrites and lowerings pay.
struct Abilities {
  /// It has fast kernels for QuantizedProduct and BlockMatMul.
  bool multiplies_codes = false;
  /// It has no arithmetic in the half types, so it is quickest to stay in float32 between steps.
  bool widens_halves = false;
  /// It has a fast kernel for Blend in float32.
  bool blends = false;
};

}  // namespace tenon
