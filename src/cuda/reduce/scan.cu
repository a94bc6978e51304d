// Scan. A warp walks a part of a long row, and a thread that of a column or a short row. Where a
// row has several parts, a first kernel finds the total of each. The module defines KIND.

#include "cuda/reduce/scan_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/totals.cuh"

namespace tenon::cuda {

#ifndef KIND
#define KIND 1
#endif
/// In the order of Scan::Kind.
enum class ScanKind { sum, product, log_sum_exp };
constexpr auto kind = static_cast<ScanKind>(KIND);

/// A running total of any kind.
struct Plain {
  Total total;

  __device__ static Plain of(Total value) { return {value}; }
  __device__ Total value() const { return total; }

  __device__ Plain then(Plain next) const { return {combine(total, next.total)}; }

  template <typename Shuffle>
  __device__ Plain shuffled(Shuffle shuffle) const {
    return {shuffle(total)};
  }

 private:
  template <typename T>
  __device__ static T combine(T total, T value) {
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

  __device__ Scaled then(Scaled next) const {
    const Scaled product = of(mantissa * next.mantissa);
    return {product.mantissa, product.exponent + exponent + next.exponent};
  }

  template <typename Shuffle>
  __device__ Scaled shuffled(Shuffle shuffle) const {
    return {shuffle(mantissa), shuffle(exponent)};
  }
};
static_assert(sizeof(Scaled) <= scan_total_bytes);

__device__ inline auto as_running(Total value) {
  if constexpr (is_real<Total> && kind == ScanKind::product) {
    return Scaled::of(value);
  } else {
    return Plain::of(value);
  }
}

using Running = decltype(as_running(Total()));

__device__ Running identity() {
  return as_running(kind == ScanKind::log_sum_exp ? convert<Total>(-infinity())
                                                  : Total(kind == ScanKind::sum ? 0 : 1));
}

/// One part of a row or a column, in the order in which the scan meets its elements.
class Part {
 public:
  using Items = Lanes<Element, scanned_items>;

  __device__ Part(const ScanArguments& a, Index task)
      : a_(a), task_(task), step_(a.reverse ? -a.inner : a.inner) {
    const Index line = divided(a.tasks, task, 2);
    const Index row = divided(a.tasks, line, 1);
    number_ = line - row * a.parts;
    const Index begin = number_ * a.part_length;
    length = min(a.part_length, a.length - begin);
    offset_ = (row * a.length + (a.reverse ? a.length - 1 - begin : begin) - line) * a.inner + task;
  }

  __device__ __forceinline__ Items load(Index first) const {
    const Element* input = static_cast<const Element*>(a_.input) + offset_ + first * step_;
    if (first + scanned_items <= length) {
      return load_lanes<scanned_items>(input, step_);
    }
    Items items{};
#pragma unroll
    for (int i = 0; i < scanned_items; ++i) {
      items.at[i] = first + i < length ? input[i * step_] : Element();
    }
    return items;
  }

  __device__ __forceinline__ Running add(Running total, const Items& items, Index first) const {
#pragma unroll
    for (int i = 0; i < scanned_items; ++i) {
      total = first + i < length ? total.then(as_running(widen(items.at[i]))) : total;
    }
    return total;
  }

  /// Stores the items' running totals, and returns the last.
  __device__ __forceinline__ Running store(Running total, Items items, Index first) const {
#pragma unroll
    for (Element& item : items.at) {
      const Running before = total;
      total = total.then(as_running(widen(item)));
      item = convert<Element>((a_.exclusive ? before : total).value());
    }
    Element* output = static_cast<Element*>(a_.output) + offset_ + first * step_;
    if (first + scanned_items <= length) {
      store_lanes(output, items, step_);
      return total;
    }
#pragma unroll
    for (int i = 0; i < scanned_items; ++i) {
      if (first + i < length) {
        output[i * step_] = items.at[i];
      }
    }
    return total;
  }

  /// Of the parts before it: every `stride`-th, from the `first` on.
  __device__ Running earlier_total(int first, int stride) const {
    Running total = identity();
#pragma unroll 4
    for (Index back = number_ - first; back > 0; back -= stride) {
      total = total.then(static_cast<const Running*>(a_.part_totals)[task_ - back * a_.inner]);
    }
    return total;
  }

  Index length;

 private:
  const ScanArguments& a_;
  Index task_;
  Index step_;
  Index number_;
  Index offset_;
};

__device__ Running warp_total(Running total) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    total = total.then(
        total.shuffled([&](auto part) { return __shfl_xor_sync(whole_warp, part, distance); }));
  }
  return total;
}

/// `Team` threads share a part.
template <int Team>
__device__ void total_parts(const ScanArguments& a) {
  pdl_wait_then_launch();
  for (Index task = thread_index() / Team; task < a.tasks.count; task += thread_count() / Team) {
    const Part part(a, task);
    Running total = identity();
#pragma unroll 2
    for (Index first = threadIdx.x % Team * scanned_items; first < part.length;
         first += Team * scanned_items) {
      total = part.add(total, part.load(first), first);
    }
    total = Team > 1 ? warp_total(total) : total;
    if (threadIdx.x % Team == 0) {
      static_cast<Running*>(a.part_totals)[task] = total;
    }
  }
}

extern "C" __global__ void total_rows(const __grid_constant__ ScanArguments a) {
  total_parts<warp_threads>(a);
}

extern "C" __global__ void total_columns(const __grid_constant__ ScanArguments a) {
  total_parts<1>(a);
}

extern "C" __global__ void scan_rows(const __grid_constant__ ScanArguments a) {
  pdl_wait_then_launch();
  constexpr int stretch = warp_threads * scanned_items;
  const auto from_earlier = [](Running own, int distance) {
    return own.shuffled([&](auto part) { return __shfl_up_sync(whole_warp, part, distance); });
  };
  for (Index task = warp_index(); task < a.tasks.count; task += warp_count()) {
    const Part part(a, task);
    const int own = lane() * scanned_items;
    Part::Items next = part.load(own);
    Running carried = warp_total(part.earlier_total(lane(), warp_threads));
    for (Index first = own; first - own < part.length; first += stretch) {
      const Part::Items items = next;
      next = part.load(first + stretch);
      Running total = part.add(lane() == 0 ? carried : identity(), items, first);
      for (int distance = 1; distance < warp_threads; distance *= 2) {
        const Running earlier = from_earlier(total, distance);
        total = lane() >= distance ? earlier.then(total) : total;
      }
      const Running before = from_earlier(total, 1);
      part.store(lane() == 0 ? carried : before, items, first);
      carried = total.shuffled(
          [](auto value) { return __shfl_sync(whole_warp, value, warp_threads - 1); });
    }
  }
}

extern "C" __global__ void scan_columns(const __grid_constant__ ScanArguments a) {
  pdl_wait_then_launch();
  for (Index task = thread_index(); task < a.tasks.count; task += thread_count()) {
    const Part part(a, task);
    Running total = part.earlier_total(0, 1);
    for (Index first = 0; first < part.length; first += scanned_items) {
      total = part.store(total, part.load(first), first);
    }
  }
}

}  // namespace tenon::cuda
