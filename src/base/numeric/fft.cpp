// Stockham's algorithm makes one pass for each factor of the length, from one buffer to another,
// and needs no reordering. A length with a large prime factor goes through Bluestein's identity,
// k n = (k^2 + n^2 - (k - n)^2) / 2, which makes the transform a convolution of any longer length.

#include "base/numeric/fft.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>

#include "base/threads/interruption.h"

namespace tenon {
namespace {

constexpr int64_t max_radix = 23;

/// The standard product also looks for infinities, which makes it several times slower.
template <typename Complex>
Complex times(Complex left, Complex right) {
  return {left.real() * right.real() - left.imag() * right.imag(),
          left.real() * right.imag() + left.imag() * right.real()};
}

template <typename Complex>
Complex times_minus_i(Complex value) {
  return {value.imag(), -value.real()};
}

/// exp(-2 pi i step / period), which is exact at the quarter turns.
std::complex<double> root_of_unity(int64_t step, int64_t period) {
  const int64_t quarters = 4 * step / period;
  const double rest =
      static_cast<double>(4 * step - quarters * period) / static_cast<double>(period);
  std::complex<double> root = std::polar(1.0, -rest * std::numbers::pi / 2);
  for (int64_t turn = 0; turn < quarters; ++turn) {
    root = times_minus_i(root);
  }
  return root;
}

/// One pass turns `stride` interleaved transforms of radix * count points into radix times as many
/// of `count` points.
template <typename Complex>
struct Pass {
  int64_t radix;
  int64_t count;
  int64_t stride;
  const Complex* roots;
};

template <int64_t Radix, typename Complex>
void butterfly(const Pass<Complex>& pass, const Complex* x, int64_t gap, Complex* y) {
  if constexpr (Radix == 2) {
    y[0] = x[0] + x[gap];
    y[1] = x[0] - x[gap];
  } else if constexpr (Radix == 4) {
    const Complex even_sum = x[0] + x[2 * gap];
    const Complex even_difference = x[0] - x[2 * gap];
    const Complex odd_sum = x[gap] + x[3 * gap];
    const Complex odd_difference = times_minus_i(x[gap] - x[3 * gap]);
    y[0] = even_sum + odd_sum;
    y[1] = even_difference + odd_difference;
    y[2] = even_sum - odd_sum;
    y[3] = even_difference - odd_difference;
  } else {
    // An odd radix: inputs j and radix - j meet conjugate roots, and so do those two outputs.
    const int64_t radix = Radix == 0 ? pass.radix : Radix;
    y[0] = x[0];
    for (int64_t k = 1; 2 * k < radix; ++k) {
      Complex cosines = x[0];
      Complex sines;
      for (int64_t j = 1; 2 * j < radix; ++j) {
        const Complex root = pass.roots[j * k % radix * gap];
        cosines += (x[j * gap] + x[(radix - j) * gap]) * root.real();
        sines += (x[j * gap] - x[(radix - j) * gap]) * root.imag();
      }
      y[0] += x[k * gap] + x[(radix - k) * gap];
      y[k] = cosines - times_minus_i(sines);
      y[radix - k] = cosines + times_minus_i(sines);
    }
  }
}

/// A Radix of 0 takes the pass's own.
template <int64_t Radix, typename Complex>
void run_pass(const Pass<Complex>& pass, const Complex* source, Complex* target) {
  const int64_t radix = Radix == 0 ? pass.radix : Radix;
  std::array<Complex, Radix == 0 ? max_radix : Radix> results;
  InterruptionPoll poll;
  for (int64_t point = 0; point < pass.count; ++point) {
    for (int64_t lane = 0; lane < pass.stride; ++lane) {
      poll.count();
      butterfly<Radix>(pass, source + point * pass.stride + lane, pass.count * pass.stride,
                       results.data());
      Complex* out = target + radix * point * pass.stride + lane;
      out[0] = results[0];
      for (int64_t k = 1; k < radix; ++k) {
        out[k * pass.stride] = times(results[k], pass.roots[point * k * pass.stride]);
      }
    }
  }
}

}  // namespace

template <typename Real>
FourierTransform<Real>::FourierTransform(int64_t length) : length_(length) {
  int64_t rest = length;
  for (const int64_t radix : {4, 2, 3, 5, 7, 11, 13, 17, 19, 23}) {
    for (; rest % radix == 0; rest /= radix) {
      radices_.push_back(radix);
    }
  }
  if (rest == 1) {
    roots_.resize(length);
    InterruptionPoll poll;
    for (int64_t step = 0; step < length; ++step) {
      poll.count();
      roots_[step] = root_of_unity(step, length);
    }
    return;
  }
  chirp_.resize(length);
  const auto longer = static_cast<int64_t>(std::bit_ceil(static_cast<size_t>(2 * length - 1)));
  longer_ = std::make_unique<FourierTransform>(longer);
  chirp_spectrum_.resize(longer);
  int64_t square = 0;
  InterruptionPoll poll;
  for (int64_t n = 0; n < length; ++n) {
    poll.count();
    chirp_[n] = root_of_unity(square, 2 * length);
    chirp_spectrum_[n] = std::conj(chirp_[n]) / static_cast<Real>(longer);
    chirp_spectrum_[(longer - n) % longer] = chirp_spectrum_[n];
    square = (square + 2 * n + 1) % (2 * length);
  }
  CountedVector<Complex> scratch;
  longer_->apply(chirp_spectrum_, scratch);
}

template <typename Real>
void FourierTransform<Real>::run_passes(Complex* values, Complex* spare) const {
  Complex* source = values;
  Pass<Complex> pass{1, length_, 1, roots_.data()};
  for (const int64_t radix : radices_) {
    pass = {radix, pass.count / radix, pass.stride * pass.radix, pass.roots};
    switch (radix) {
      case 2:
        run_pass<2>(pass, source, spare);
        break;
      case 4:
        run_pass<4>(pass, source, spare);
        break;
      case 5:
        run_pass<5>(pass, source, spare);
        break;
      default:
        run_pass<0>(pass, source, spare);
    }
    std::swap(source, spare);
  }
  if (source != values) {
    std::copy_n(source, length_, values);
  }
}

template <typename Real>
void FourierTransform<Real>::apply(std::span<Complex> values,
                                   CountedVector<Complex>& scratch) const {
  if (longer_ == nullptr) {
    scratch.resize(length_);
    run_passes(values.data(), scratch.data());
    return;
  }
  const int64_t longer = longer_->length_;
  scratch.assign(2 * longer, Complex());
  Complex* padded = scratch.data();
  std::ranges::transform(values, chirp_, padded, times<Complex>);
  longer_->run_passes(padded, padded + longer);
  // The inverse transform is the conjugate of the transform of the conjugate.
  for (int64_t k = 0; k < longer; ++k) {
    padded[k] = std::conj(times(padded[k], chirp_spectrum_[k]));
  }
  longer_->run_passes(padded, padded + longer);
  for (int64_t k = 0; k < length_; ++k) {
    values[k] = times(std::conj(padded[k]), chirp_[k]);
  }
}

template class FourierTransform<float>;
template class FourierTransform<double>;

}  // namespace tenon
