#include "ops/signal/planned_fourier.h"

#include <bit>
#include <numbers>

#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

using enum ElementType;

/// Up to this length a matmul is bound by memory.
constexpr int64_t largest_radix = 64;
/// Up to this one it still beats three transforms of twice the length.
constexpr int64_t longest_table = 512;

/// Complex values are float64, with a last axis for their two parts.
class Planner {
 public:
  explicit Planner(const Lowering& lowering) : lowering_(lowering), recorder_(lowering.recorder) {}

  /// Of [lines, length, parts]. `sign` is that of the exponent.
  View transform(const View& x, int sign) const {
    const int64_t length = x.shape[1];
    int64_t radix = std::min(largest_radix, length);
    while (length % radix != 0) {
      --radix;
    }
    if (radix == length || (radix == 1 && length <= longest_table)) {
      return by_table(x, sign);
    }
    return radix > 1 ? by_factors(x, radix, sign) : by_convolution(x, sign);
  }

 private:
  /// cos(2 pi * steps / period - quarters * pi / 2), where the steps are left * right. A quarter
  /// gives the sine.
  View wave(const View& left, const View& right, int64_t period, const View& quarters) const {
    return recorder_.map({left, right, quarters}, [&](std::span<const Term> terms) {
      const auto whole = static_cast<double>(period);
      const Term steps = apply(Opcode::remainder, terms[0] * terms[1], terms[0].constant(whole));
      const Term turns = cast(steps, float64) * (1 / whole) - terms[2] * 0.25;
      return apply(Opcode::cos, turns * (2 * std::numbers::pi));
    });
  }

  View numbers(const Shape& shape, const std::vector<double>& values) const {
    return recorder_.constant(Tensor::from(shape, values));
  }

  /// e^(sign * 2 pi i * left * right / period). Both have a last axis of 1.
  View phasors(const View& left, const View& right, int64_t period, int sign) const {
    return wave(left, right, period, numbers({2}, {0.0, 1.0 * sign}));
  }

  View multiply(const View& x, const View& y) const {
    const int64_t last = x.rank() - 1;
    const View real = slice(y, y.rank() - 1, 0, 1);
    const View imaginary = slice(y, y.rank() - 1, 1, 1);
    if (x.extent(-1) == 1) {
      return recorder_.map({x, y}, [](std::span<const Term> t) { return t[0] * t[1]; });
    }
    return recorder_.map({x, real, slice(x, last, 1, 2, -1), imaginary, numbers({2}, {-1, 1})},
                         [](std::span<const Term> t) { return t[0] * t[1] + t[2] * t[3] * t[4]; });
  }

  View by_table(const View& x, int sign) const {
    const int64_t lines = x.shape[0];
    const int64_t length = x.shape[1];
    const int64_t parts = x.shape[2];
    // From each part of a sample to each part of a bin.
    const View quarters =
        slice(numbers({2, 1, 2}, {0.0, 1.0 * sign, -1.0 * sign, 0.0}), 0, 0, parts);
    const View table =
        wave(recorder_.iota(length, 0, 4), recorder_.iota(length, 2, 4), length, quarters);
    const View bins =
        lowering_.call("MatMul", {recorder_.reshape(x, {lines, length * parts}),
                                  recorder_.reshape(table, {length * parts, length * 2})});
    return recorder_.reshape(bins, {lines, length, 2});
  }

  /// Transforms axis 1 of [lines, length, others, parts], and gives [lines, others, length, 2].
  View transform_columns(const View& x, int sign) const {
    const View rows = recorder_.reshape(permute(x, {0, 2, 1, 3}),
                                        {x.shape[0] * x.shape[2], x.shape[1], x.shape[3]});
    return recorder_.reshape(transform(rows, sign), {x.shape[0], x.shape[2], x.shape[1], 2});
  }

  View by_factors(const View& x, int64_t radix, int sign) const {
    const int64_t length = x.shape[1];
    const int64_t rest = length / radix;
    const View first =
        transform_columns(recorder_.reshape(x, {x.shape[0], radix, rest, x.shape[2]}), sign);
    const View twiddles =
        phasors(recorder_.iota(rest, 0, 3), recorder_.iota(radix, 1, 3), length, sign);
    const View second = transform_columns(multiply(first, twiddles), sign);
    return recorder_.reshape(permute(second, {0, 2, 1, 3}), {x.shape[0], length, 2});
  }

  View by_convolution(const View& x, int sign) const {
    const int64_t length = x.shape[1];
    const auto padded = static_cast<int64_t>(std::bit_ceil(2 * static_cast<std::uint64_t>(length)));
    const View places = recorder_.iota(padded, 1, 3);
    const View distances = recorder_.map({places}, [&](std::span<const Term> t) {
      return apply(Opcode::minimum, t[0], t[0] * -1 + static_cast<double>(padded));
    });
    const View own = slice(places, 1, 0, length);
    const View chirp = phasors(own, own, 2 * length, sign);
    const View signal =
        image::embed(recorder_, multiply(x, chirp), {x.shape[0], padded, 2}, {0, 0, 0});
    const View filter = transform(phasors(distances, distances, 2 * length, -sign), -1);
    const View sums = transform(multiply(transform(signal, -1), filter), 1);
    return recorder_.map(
        {multiply(slice(sums, 1, 0, length), chirp)},
        [&](std::span<const Term> t) { return t[0] * (1 / static_cast<double>(padded)); });
  }

  const Lowering& lowering_;
  Recorder& recorder_;
};

}  // namespace

View plan_fourier_transform(const Lowering& lowering, const View& signal, bool inverse) {
  Recorder& recorder = lowering.recorder;
  const int64_t length = signal.extent(-2);
  const int64_t parts = signal.extent(-1);
  const View lines = recorder.reshape(cast_view(recorder, signal, float64),
                                      {signal.size() / (length * parts), length, parts});
  Shape shape = signal.shape;
  shape.back() = 2;
  return recorder.reshape(Planner(lowering).transform(lines, inverse ? 1 : -1), shape);
}

}  // namespace tenon
