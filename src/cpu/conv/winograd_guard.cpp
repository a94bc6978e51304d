// Take one filter, and a tile whose peak is X. With u = |weight| / peak scale for each weight, the
// tile's rounding error is a few units in the last place of X * norm(u). The sum of |weight *
// input| over a window must be at least 1 / most_amplification of that: C * B, where C is the cap
// and B the budget.
//
// An input adds at most C * r to its window's mass, where r is its mass weight, and then at least
// C * u to that sum. So at any price p > 0, a window of mass C * m has a sum of at least
//
//   C * (p * m - the sum over all weights of max(0, p * r - u)).
//
// Solving for m gives the spread that the filter needs.

#include "cpu/conv/winograd_guard.h"

#include <cmath>
#include <numeric>

namespace tenon::cpu {
namespace {

/// For inputs that meet the smallest weights. Any others get the error of an ordinary tile.
constexpr double most_amplification = 4096;
/// Ordinary activations have a spread of about half their window's size.
constexpr double most_spread_per_weight = 1.0 / 4;
/// Between these, neither the transforms nor the products overflow, or round in the denormals.
constexpr double least_magnitude = 0x1p-100;
constexpr double most_magnitude = 0x1p108;
constexpr double widest_scale_range = 0x1p40;

/// Whether the weights are whole numbers, or small multiples of a power of two.
bool counts_exactly(std::span<const float> magnitudes, float largest) {
  constexpr int bits = 13;
  const double unit = std::min(1.0, std::ldexp(1.0, std::ilogb(largest) - bits));
  return std::ranges::all_of(
      magnitudes, [&](double weight) { return weight / unit == std::trunc(weight / unit); });
}

/// The filters of one group.
class Group {
 public:
  Group(const Machine& machine, const float* filters, int64_t count, int64_t channels, int64_t taps)
      : machine_(machine), filters_(filters), count_(count), channels_(channels), taps_(taps) {}

  /// What a tile must meet for each filter.
  struct Demand {
    double spread = 0;
    double least_peak = 0;
    double most_peak = most_magnitude;
  };

  /// A channel's peak scale is its mean share of a filter, and its mass weight the median over
  /// that. So one that only a few filters use can raise a tile's peak, but cannot vouch for a
  /// window. It returns false if the filters are not finite, or count.
  bool find_scales(std::span<float> mass_weights, std::span<float> peak_scales) const {
    std::vector<float> shares(channels_ * count_);
    std::vector<char> is_unfit(count_);
    for_each_filter([&](int64_t filter, std::span<const float> magnitudes) {
      std::vector<double> sums(channels_);
      for (int64_t tap = 0; tap < taps_; ++tap) {
        for (int64_t channel = 0; channel < channels_; ++channel) {
          sums[channel] += magnitudes[tap * channels_ + channel];
        }
      }
      const double total = std::accumulate(sums.begin(), sums.end(), 0.0);
      is_unfit[filter] = static_cast<char>(
          !std::isfinite(total) ||
          (total > 0 && counts_exactly(magnitudes, std::ranges::max(magnitudes))));
      for (int64_t channel = 0; total > 0 && channel < channels_; ++channel) {
        shares[channel * count_ + filter] = static_cast<float>(sums[channel] / total);
      }
    });
    if (std::ranges::count(is_unfit, 1) > 0) {
      return false;
    }
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const std::span own = std::span(shares).subspan(channel * count_, count_);
      std::ranges::nth_element(own, own.begin() + count_ / 2);
      peak_scales[channel] =
          std::accumulate(own.begin(), own.end(), 0.0F) / static_cast<float>(count_);
      mass_weights[channel] = std::min(own[count_ / 2], peak_scales[channel]);
    }
    // The least peak scale becomes 1, so that only a tile of zeros has a peak of 0.
    const auto [least, most] = std::ranges::minmax(peak_scales);
    const auto unit = static_cast<float>(std::max<double>(least, most / widest_scale_range));
    for (int64_t channel = 0; unit > 0 && channel < channels_; ++channel) {
      peak_scales[channel] = std::max(peak_scales[channel] / unit, 1.0F);
      mass_weights[channel] /= unit * peak_scales[channel];
    }
    return unit > 0;
  }

  std::vector<Demand> find_demands(std::span<const float> mass_weights,
                                   std::span<const float> peak_scales) const {
    std::vector<float> inverses(channels_);
    for (int64_t channel = 0; channel < channels_; ++channel) {
      inverses[channel] = 1 / peak_scales[channel];
    }
    const double capacity =
        static_cast<double>(taps_) *
        std::inner_product(mass_weights.begin(), mass_weights.end(), mass_weights.begin(), 0.0);
    std::vector<Demand> demands(count_);
    for_each_filter([&](int64_t filter, std::span<const float> magnitudes) {
      // Sums go by channel, so that the loops are vectorised.
      std::vector<double> sums(channels_);
      const auto sum_of = [&](auto term) {
        std::ranges::fill(sums, 0);
        for (int64_t tap = 0; tap < taps_; ++tap) {
          for (int64_t channel = 0; channel < channels_; ++channel) {
            const double u = double{magnitudes[tap * channels_ + channel]} * inverses[channel];
            sums[channel] += term(u, double{mass_weights[channel]});
          }
        }
        return std::accumulate(sums.begin(), sums.end(), 0.0);
      };
      const double norm = std::sqrt(sum_of([](double u, double /*r*/) { return u * u; }));
      if (norm == 0) {
        return;
      }
      const double budget = norm / (most_amplification * TileWindows::cap_over_peak);
      // The best price, if the weights lay evenly between 0 and their mean.
      const double price =
          std::sqrt(2 * budget * sum_of([](double u, double r) { return u * r; })) / capacity;
      const double shortfall =
          sum_of([&](double u, double r) { return std::max(price * r - u, 0.0); });
      const bool can_qualify = norm >= least_magnitude && price > 0;
      demands[filter] = {
          can_qualify ? (budget + shortfall) / price : std::numeric_limits<double>::infinity(),
          least_magnitude / norm,
          most_magnitude / std::max(1.0, norm * std::sqrt(static_cast<double>(taps_ * channels_)))};
    });
    return demands;
  }

 private:
  /// Calls work(filter, the magnitudes of its weights as [taps, channels]) on several threads.
  void for_each_filter(FunctionRef<void(int64_t, std::span<const float>)> work) const {
    const int64_t size = channels_ * taps_;
    machine_.for_ranges(
        count_, static_cast<double>(4 * size), [&](int64_t begin, int64_t end, int) {
          std::vector<float> magnitudes(size);
          for (int64_t filter = begin; filter < end; ++filter) {
            machine_.kernels.transpose({filters_ + filter * size, taps_},
                                       {magnitudes.data(), channels_}, channels_, taps_);
            machine_.kernels.unary(Opcode::abs, {magnitudes.data()}, {magnitudes.data()}, 1, size);
            work(filter, magnitudes);
          }
        });
  }

  const Machine& machine_;
  const float* filters_;
  int64_t count_;
  int64_t channels_;
  int64_t taps_;
};

}  // namespace

std::optional<std::vector<float>> WinogradGuard::derive(const Machine& machine, const Shape& shape,
                                                        int64_t groups, const float* filters) {
  const int64_t count = shape[0] / groups;
  const int64_t channels = shape[1];
  const int64_t taps = element_count(std::span(shape).subspan(2));
  std::vector<float> numbers(limit_count + 2 * groups * channels);
  Group::Demand strictest;
  for (int64_t index = 0; index < groups; ++index) {
    const Group group(machine, filters + index * count * channels * taps, count, channels, taps);
    const std::span mass_weights =
        std::span(numbers).subspan(limit_count + index * channels, channels);
    const std::span peak_scales(mass_weights.data() + groups * channels, channels);
    if (!group.find_scales(mass_weights, peak_scales)) {
      return std::nullopt;
    }
    strictest.least_peak =
        std::max(strictest.least_peak, least_magnitude * std::ranges::max(peak_scales));
    for (const Group::Demand& demand : group.find_demands(mass_weights, peak_scales)) {
      strictest = {std::max(strictest.spread, demand.spread),
                   std::max(strictest.least_peak, demand.least_peak),
                   std::min(strictest.most_peak, demand.most_peak)};
    }
  }
  if (strictest.spread > most_spread_per_weight * static_cast<double>(channels * taps)) {
    return std::nullopt;
  }
  numbers[least_spread] = static_cast<float>(strictest.spread);
  numbers[least_peak] = static_cast<float>(strictest.least_peak);
  numbers[most_peak] = static_cast<float>(strictest.most_peak);
  return numbers;
}

}  // namespace tenon::cpu
