// Scan. A team of lanes walks a part of a row, and carries its total along. Where a row has several
// parts, a first kernel finds the total of each.

#include "grid.cuh"
#include "scan_parameters.h"
#include "totals.cuh"

namespace tenon::cuda {

template <typename T>
__device__ T combine(ScanKind kind, T total, T value) {
  if constexpr (is_real<T>) {
    if (kind == ScanKind::log_sum_exp) {
      // The difference of two equal infinities would be NaN.
      const T distance = total == value ? 0 : fabs(total - value);
      return fmax(total, value) + log1p(exp(-distance));
    }
  }
  return kind == ScanKind::sum ? op_add(total, value) : op_multiply(total, value);
}

__device__ Total identity(ScanKind kind) {
  if (kind == ScanKind::log_sum_exp) {
    return convert<Total>(-infinity());
  }
  return kind == ScanKind::sum ? 0 : 1;
}

/// Where the element that the scan meets at `step` lies.
__device__ Index offset_of(const ScanArguments& a, Index row, Index step) {
  return row * a.length + (a.reverse ? a.length - 1 - step : step);
}

/// The total of term(i) for i from `begin` to `end`, in every lane of the warp.
template <typename Term>
__device__ Total total_of(ScanKind kind, Index begin, Index end, Term term) {
  Total total = identity(kind);
  for (Index i = begin + lane(); i < end; i += warp_threads) {
    total = combine<Total>(kind, total, term(i));
  }
  return across_warp(total, [=](Total left, Total right) { return combine(kind, left, right); });
}

extern "C" __global__ void total_parts(const __grid_constant__ ScanArguments a) {
  await_earlier_kernels();
  for (Index task = warp_index(); task < a.rows * a.parts; task += warp_count()) {
    const Index row = task / a.parts;
    const Index begin = task % a.parts * a.part_length;
    const Total total = total_of(a.kind, begin, min(begin + a.part_length, a.length),
                                 [&](Index i) { return read(a.input, offset_of(a, row, i)); });
    if (lane() == 0) {
      static_cast<Total*>(a.part_totals)[task] = total;
    }
  }
}

/// With several parts to a row, a team is a whole warp.
extern "C" __global__ void scan_parts(const __grid_constant__ ScanArguments a) {
  await_earlier_kernels();
  const int teams = warp_threads / a.lanes;
  const int member = lane() % a.lanes;
  for (Index first = warp_index() * teams; first < a.rows * a.parts;
       first += warp_count() * teams) {
    const Index task = first + lane() / a.lanes;
    const Index row = task / a.parts;
    const Index begin = task % a.parts * a.part_length;
    Total carried = identity(a.kind);
    if (a.parts > 1) {
      carried = total_of(a.kind, row * a.parts, task,
                         [&](Index i) { return static_cast<const Total*>(a.part_totals)[i]; });
    }
    for (Index done = 0; done < a.part_length; done += a.lanes) {
      const Index step = begin + done + member;
      const bool is_inside = row < a.rows && step < a.length;
      Total total = is_inside ? Total(read(a.input, offset_of(a, row, step))) : identity(a.kind);
      for (int distance = 1; distance < a.lanes; distance *= 2) {
        const Total earlier = __shfl_up_sync(whole_warp, total, distance, a.lanes);
        total = member >= distance ? combine(a.kind, earlier, total) : total;
      }
      total = combine(a.kind, carried, total);
      const Total neighbour = __shfl_up_sync(whole_warp, total, 1, a.lanes);
      const Total before = member == 0 ? carried : neighbour;
      if (is_inside) {
        write(a.output, offset_of(a, row, step), a.exclusive ? before : total);
      }
      carried = __shfl_sync(whole_warp, total, a.lanes - 1, a.lanes);
    }
  }
}

}  // namespace tenon::cuda
