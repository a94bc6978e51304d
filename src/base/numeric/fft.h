#pragma once

// The discrete Fourier transform of any length, in O(n log n).

#include <complex>
#include <memory>
#include <span>
#include <vector>

#include "base/memory/memory_budget.h"
#include "base/types.h"

namespace tenon {

/// The tables for one length, for `float` or `double`. Several threads may use it at once.
template <typename Real>
class FourierTransform {
 public:
  using Complex = std::complex<Real>;

  /// `length` must be at least 1.
  explicit FourierTransform(int64_t length);

  /// values[k] becomes the sum over n of values[n] * exp(-2 pi i k n / length). `scratch` is any
  /// vector, and is best kept between calls.
  void apply(std::span<Complex> values, CountedVector<Complex>& scratch) const;

 private:
  void run_passes(Complex* values, Complex* spare) const;

  int64_t length_;
  /// For a length of small factors: those, and the powers of exp(-2 pi i / length).
  std::vector<int64_t> radices_;
  CountedVector<Complex> roots_;
  /// For any other length: a longer transform, the chirp, and the spectrum of its conjugate.
  std::unique_ptr<FourierTransform> longer_;
  CountedVector<Complex> chirp_;
  CountedVector<Complex> chirp_spectrum_;
};

}  // namespace tenon
