// Scan. A team of lanes walks a part of a row, and carries its total along. Where a row has several
// parts, a first kernel finds the total of each.

#include "cuda/reduce/scan_parameters.h"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/totals.cuh"

namespace tenon::cuda {

/// A running total of any kind.
struct Plain {
  Total total;

  __device__ static Plain of(Total value) { return {value}; }
  __device__ Total value() const { return total; }

  __device__ Plain then(ScanKind kind, Plain next) const {
    return {combine(kind, total, next.total)};
  }

  template <typename Shuffle>
  __device__ Plain shuffled(Shuffle shuffle) const {
    return {shuffle(total)};
  }

 private:
  template <typename T>
  __device__ static T combine(ScanKind kind, T total, T value) {
    if constexpr (is_real<T>) {
      if (kind == ScanKind::log_sum_exp) {
        // The difference of two equal infinities would be NaN.
        const T distance = total == value ? 0 : fabs(total - value);
        return fmax(total, value) + log1p(exp(-distance));
      }
    }
    return kind == ScanKind::sum ? op_add(total, value) : op_multiply(total, value);
  }
};

/// A product of floats with its exponent apart. That of a stretch in the middle of a row may leave
/// float64's range where none from the row's start does.
struct Scaled {
  double mantissa;
  Index exponent;

  __device__ static Scaled of(double value) {
    int exponent = 0;
    const double mantissa = frexp(value, &exponent);
    return {mantissa, isfinite(value) ? exponent : 0};
  }
  __device__ double value() const {
    constexpr Index far = 1 << 16;
    return ldexp(mantissa, static_cast<int>(max(min(exponent, far), -far)));
  }

  __device__ Scaled then(ScanKind /*kind*/, Scaled next) const {
    const Scaled product = of(mantissa * next.mantissa);
    return {product.mantissa, product.exponent + exponent + next.exponent};
  }

  template <typename Shuffle>
  __device__ Scaled shuffled(Shuffle shuffle) const {
    return {shuffle(mantissa), shuffle(exponent)};
  }
};
static_assert(sizeof(Scaled) <= scan_total_bytes);

template <typename Running>
__device__ Running identity(ScanKind kind) {
  if (kind == ScanKind::log_sum_exp) {
    return Running::of(convert<Total>(-infinity()));
  }
  return Running::of(kind == ScanKind::sum ? 0 : 1);
}

/// Where the element that the scan meets at `step` lies.
__device__ Index offset_of(const ScanArguments& a, Index row, Index step) {
  return row * a.length + (a.reverse ? a.length - 1 - step : step);
}

/// The total of term(i) for i from `begin` to `end`, in every lane of the warp.
template <typename Running, typename Term>
__device__ Running total_of(ScanKind kind, Index begin, Index end, Term term) {
  Running total = identity<Running>(kind);
  for (Index i = begin + lane(); i < end; i += warp_threads) {
    total = total.then(kind, term(i));
  }
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    total = total.then(kind, total.shuffled([&](auto part) {
      return __shfl_xor_sync(whole_warp, part, distance);
    }));
  }
  return total;
}

template <typename Running>
__device__ void total_parts_as(const ScanArguments& a) {
  for (Index task = warp_index(); task < a.rows * a.parts; task += warp_count()) {
    const Index row = task / a.parts;
    const Index begin = task % a.parts * a.part_length;
    const Running total = total_of<Running>(
        a.kind, begin, min(begin + a.part_length, a.length),
        [&](Index i) { return Running::of(read(a.input, offset_of(a, row, i))); });
    if (lane() == 0) {
      static_cast<Running*>(a.part_totals)[task] = total;
    }
  }
}

/// With several parts to a row, a team is a whole warp.
template <typename Running>
__device__ void scan_parts_as(const ScanArguments& a) {
  const int teams = warp_threads / a.lanes;
  const int member = lane() % a.lanes;
  const auto from_earlier = [&](Running own, int distance) {
    return own.shuffled(
        [&](auto part) { return __shfl_up_sync(whole_warp, part, distance, a.lanes); });
  };
  for (Index first = warp_index() * teams; first < a.rows * a.parts;
       first += warp_count() * teams) {
    const Index task = first + lane() / a.lanes;
    const Index row = task / a.parts;
    const Index begin = task % a.parts * a.part_length;
    Running carried = identity<Running>(a.kind);
    if (a.parts > 1) {
      carried = total_of<Running>(a.kind, row * a.parts, task, [&](Index i) {
        return static_cast<const Running*>(a.part_totals)[i];
      });
    }
    for (Index done = 0; done < a.part_length; done += a.lanes) {
      const Index step = begin + done + member;
      const bool is_inside = row < a.rows && step < a.length;
      Running total = is_inside ? Running::of(read(a.input, offset_of(a, row, step)))
                                : identity<Running>(a.kind);
      for (int distance = 1; distance < a.lanes; distance *= 2) {
        const Running earlier = from_earlier(total, distance);
        total = member >= distance ? earlier.then(a.kind, total) : total;
      }
      total = carried.then(a.kind, total);
      const Running neighbour = from_earlier(total, 1);
      const Running before = member == 0 ? carried : neighbour;
      if (is_inside) {
        write(a.output, offset_of(a, row, step), (a.exclusive ? before : total).value());
      }
      carried = total.shuffled(
          [&](auto part) { return __shfl_sync(whole_warp, part, a.lanes - 1, a.lanes); });
    }
  }
}

extern "C" __global__ void total_parts(const __grid_constant__ ScanArguments a) {
  pdl_wait_then_launch();
  if (is_real<Total> && a.kind == ScanKind::product) {
    total_parts_as<Scaled>(a);
  } else {
    total_parts_as<Plain>(a);
  }
}

extern "C" __global__ void scan_parts(const __grid_constant__ ScanArguments a) {
  pdl_wait_then_launch();
  if (is_real<Total> && a.kind == ScanKind::product) {
    scan_parts_as<Scaled>(a);
  } else {
    scan_parts_as<Plain>(a);
  }
}

}  // namespace tenon::cuda
