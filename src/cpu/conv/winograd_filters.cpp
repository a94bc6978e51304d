// Which filters Winograd's algorithm takes, and their transforms.

#include <cmath>

#include "cpu/conv/winograd.h"
#include "cpu/conv/winograd_guard.h"
#include "cpu/conv/winograd_points.h"

namespace tenon::cpu {
namespace {

using Factors = std::vector<std::vector<double>>;

/// Row i evaluates a filter's taps, as a polynomial, at point i, and divides by the product of that
/// point's distances to the others. The points are 0, each of `sizes` with both signs, and
/// infinity.
Factors evaluations(const std::vector<double>& sizes, int64_t taps) {
  std::vector<double> points = {0};
  for (const double size : sizes) {
    points.push_back(size);
    points.push_back(-size);
  }
  Factors rows(points.size() + 1, std::vector<double>(taps));
  for (size_t row = 0; row < points.size(); ++row) {
    double distances = 1;
    for (const double other : points) {
      distances *= other == points[row] ? 1 : points[row] - other;
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
      rows[row][tap] = std::pow(points[row], tap) / distances;
    }
  }
  rows.back().back() = 1;
  return rows;
}

/// For each position of a tile, the factors of a piece's taps.
Factors filter_transform(Packing packing, const WinogradForm& form) {
  if (packing == winograd_line) {
    return evaluations({winograd_line_points.begin(), winograd_line_points.end()},
                       form.positions + 1 - form.size);
  }
  const Factors line =
      packing == winograd_2 ? evaluations({1}, 3) : evaluations({winograd_near, winograd_far}, 3);
  Factors square;
  for (const std::vector<double>& down : line) {
    for (const std::vector<double>& across : line) {
      std::vector<double>& factors = square.emplace_back();
      for (size_t tap = 0; tap < 9; ++tap) {
        factors.push_back(down[tap / 3] * across[tap % 3]);
      }
    }
  }
  return square;
}

/// target = the sum of factors[tap] * taps[tap], where `taps` has a row of `channels` for each.
void combine_taps(std::span<const double> factors, const float* taps, int64_t channels,
                  std::vector<double>& sums, float* target) {
  sums.assign(channels, 0);
  for (const double factor : factors) {
    for (int64_t channel = 0; factor != 0 && channel < channels; ++channel) {
      sums[channel] += factor * taps[channel];
    }
    taps += channels;
  }
  std::ranges::copy(sums, target);
}

std::optional<Packing> choose_winograd(const Kernels& kernels, const Shape& filter_shape,
                                       const WeightUse& use) {
  const int64_t filters = filter_shape[0] / use.groups;
  const int64_t channels = filter_shape[1];
  // With few channels the transforms cost more than they save, and with few pixels the filters do.
  if (!use.unit_steps || std::min(filters, channels) < 16 ||
      (use.output_pixels > 0 && use.output_pixels < 36)) {
    return std::nullopt;
  }
  // Where the size is free, many channels suggest a late layer, whose input is small.
  const bool is_wide = filters * channels >= 512 * 512;
  const bool is_small = use.output_pixels > 0 ? use.output_pixels < 144 : is_wide;
  const bool is_bound_by_filters = is_small && is_wide;
  // Lines of 3 taps are left out: they gain least, and doubled the error of a speech model.
  if (filter_shape.size() == 3 && filter_shape[2] >= 4 && !is_bound_by_filters) {
    return winograd_line;
  }
  if (filter_shape.size() == 5 && filter_shape[3] == 3 && filter_shape[4] == 3) {
    // A thin volume's windows lie mostly in the padding.
    const bool is_thin = use.output_pixels > 0 && use.least_output_side < 4;
    const bool has_few_tiles =
        use.output_pixels > 0 ? use.output_pixels < 256 : filters * channels >= 256 * 256;
    return is_thin || is_bound_by_filters ? std::nullopt
                                          : std::optional(has_few_tiles ? winograd_2 : winograd_4);
  }
  if (filter_shape.size() == 4 && filter_shape[2] == 3 && filter_shape[3] == 3) {
    // AVX-512 multiplies a few large tiles in less time than their filters take to arrive.
    const bool outruns_filters = kernels.lanes >= 16 && filters * channels >= 256 * 256 &&
                                 use.output_pixels > 0 && use.output_pixels < 256;
    // A dilated image is many small ones, and their last tiles are partly empty.
    const auto products = [&](int64_t size) {
      return ceil_div(use.least_output_side, size * use.dilation) * (size + 2);
    };
    const bool wastes_tiles =
        use.dilation > 1 && use.output_pixels > 0 && products(2) <= products(4);
    return is_small || outruns_filters || wastes_tiles ? winograd_2 : winograd_4;
  }
  return std::nullopt;
}

void pack_winograd_filters(const Machine& machine, Packing packing, const Shape& shape,
                           int64_t groups, const float* filters, float* packed) {
  const WinogradForm form(packing, shape);
  const Factors transform = filter_transform(packing, form);
  const int64_t count = shape[0] / groups;
  const int64_t channels = shape[1];
  const int64_t taps = element_count(std::span(shape).subspan(2));
  const int64_t piece_taps = packing == winograd_line ? form.size : 9;
  const int64_t k_size = form.pieces * channels;
  const int64_t matrix_floats = packed_floats(machine.kernels, k_size, count);
  for (int64_t group = 0; group < groups; ++group) {
    for_each_panel(machine, form.positions * k_size, count, [&](int64_t first, int64_t columns) {
      std::vector<float> by_tap(columns * taps * channels);
      for (int64_t column = 0; column < columns; ++column) {
        machine.kernels.transpose(
            {filters + (group * count + first + column) * channels * taps, taps},
            {by_tap.data() + column * taps * channels, channels}, channels, taps);
      }
      std::vector<double> sums;
      std::vector<float> by_column(columns * k_size);
      for (int64_t position = 0; position < form.positions; ++position) {
        for (int64_t index = 0; index < columns * form.pieces; ++index) {
          const int64_t piece = index % form.pieces;
          const int64_t first_tap = piece * piece_taps;
          const int64_t length = piece + 1 == form.pieces ? taps - first_tap : piece_taps;
          combine_taps(std::span(transform[position]).first(length),
                       by_tap.data() + (index / form.pieces * taps + first_tap) * channels,
                       channels, sums, by_column.data() + index * channels);
        }
        pack_matrix(machine.kernels, {by_column.data(), k_size, columns, 1, k_size},
                    packed + (position * groups + group) * matrix_floats + first * k_size);
      }
    });
  }
}

}  // namespace

WinogradForm::WinogradForm(Packing packing, const Shape& filter_shape)
    : size(packing == winograd_2 ? 2 : 4), positions((size + 2) * (size + 2)) {
  if (packing == winograd_line) {
    positions = 8;
    pieces = ceil_div(filter_shape[2] - 1, size);
  } else if (filter_shape.size() == 5) {
    pieces = filter_shape[2];
  }
}

WinogradWeightParts::WinogradWeightParts(const Kernels& kernels, const WinogradForm& form,
                                         const Shape& filter_shape, int64_t groups)
    : direct(form.positions * groups *
             packed_floats(kernels, form.pieces * filter_shape[1], filter_shape[0] / groups)),
      guard(direct + packed_filter_floats(kernels, panels, filter_shape, groups)) {}

std::optional<Weight> load_winograd_filters(const Machine& machine, const Tensor& filters,
                                            const WeightUse& use) {
  const Shape& shape = filters.shape();
  const auto* given = static_cast<const float*>(filters.data());
  const std::optional<Packing> packing = choose_winograd(machine.kernels, shape, use);
  const auto guard =
      packing ? WinogradGuard::derive(machine, shape, use.groups, given) : std::nullopt;
  if (!packing || !guard) {
    return std::nullopt;
  }
  const WinogradWeightParts parts(machine.kernels, {*packing, shape}, shape, use.groups);
  Weight weight = allocate_weight(parts.guard + std::ssize(*guard), *packing);
  auto* packed = static_cast<float*>(weight.memory.get());
  pack_winograd_filters(machine, *packing, shape, use.groups, given, packed);
  pack_filters(machine, panels, shape, use.groups, given, packed + parts.direct);
  std::ranges::copy(*guard, packed + parts.guard);
  return weight;
}

}  // namespace tenon::cpu
