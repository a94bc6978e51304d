// Scatter, with a thread for each update. Of the updates that meet, one thread applies all in
// order, so no result depends on timing. scatter.cpp chooses among three ways to find that thread.

#include "cuda/indexing/scatter_parameters.h"
#include "cuda/tiles/fault.cuh"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/totals.cuh"

namespace tenon::cuda {

constexpr Index no_slot = -1;

__device__ ScatterPlace place_at(const ScatterArguments& a, Index position) {
  ScatterPlace place{};
  for (int axis = a.extents.rank - 1; axis >= 0; --axis) {
    const Index outer = axis == 0 ? 0 : position / a.extents.sizes[axis];
    const Index coordinate = position - outer * a.extents.sizes[axis];
    place.update += coordinate * a.steps[axis].update;
    place.index += coordinate * a.steps[axis].index;
    place.target += coordinate * a.steps[axis].target;
    place.line += coordinate * a.steps[axis].line;
    place.rival += coordinate * a.steps[axis].rival;
    position = outer;
  }
  return place;
}

struct Aim {
  Index slot;
  /// The offset in the output.
  Index target;
};

/// Where a rival of this place goes. An index that is out of range is reported, and gives no_slot.
__device__ Aim aim_of(const ScatterArguments& a, const ScatterPlace& place, Index rival) {
  Index offset = place.index + offset_at(a.rivals, a.indices, rival);
  Aim aim{0, place.target};
  for (int axis = 0; axis < a.indexed.rank; ++axis) {
    const Index size = a.indexed.sizes[axis];
    const Index index = a.wide_indices ? static_cast<const int64*>(a.indices.data)[offset]
                                       : static_cast<const int32*>(a.indices.data)[offset];
    if (index < -size || index >= size) {
      report(a.fault, FaultKind::index, index, size);
      return {no_slot, 0};
    }
    const Index from_start = index < 0 ? index + size : index;
    aim.slot = aim.slot * size + from_start;
    aim.target += from_start * a.indexed_strides[axis];
    offset += a.index_stride;
  }
  return aim;
}

__device__ Index update_offset(const ScatterArguments& a, const ScatterPlace& place, Index rival) {
  return place.update + offset_at(a.rivals, a.updates, rival);
}

__device__ void replace(const ScatterArguments& a, Index target, Index update) {
  static_cast<Element*>(a.output)[target] = static_cast<const Element*>(a.updates.data)[update];
}

/// The mean of `size` values that come one by one.
template <typename T>
struct Mean {
  /// Signed values are raised to make them unsigned, and unsigned division rounds down.
  static constexpr uint64 raise = same<T, int64> ? uint64{1} << 63 : 0;
  uint64 size;
  // Quotients and remainders are summed apart, so nothing overflows.
  uint64 quotient = 0;
  uint64 remainder = 0;

  __device__ void add(T value) {
    const uint64 raised = static_cast<uint64>(value) + raise;
    const uint64 rest = remainder + raised % size;
    quotient += raised / size + (rest >= size ? 1 : 0);
    remainder = rest >= size ? rest - size : rest;
  }
  __device__ T result() const { return static_cast<T>(quotient - raise); }
};

template <>
struct Mean<float64> {
  uint64 size;
  float64 sum = 0;
  /// It stands in where the sum itself overflows.
  float64 sum_of_shares = 0;

  __device__ void add(float64 value) {
    sum += value;
    sum_of_shares += value / size;
  }
  __device__ float64 result() const { return isfinite(sum) ? sum / size : sum_of_shares; }
};

/// As on the CPU, a float32 total is rounded after each update.
__device__ Total rounded(Total total) {
  return same<Element, float32> ? static_cast<Number>(total) : total;
}

__device__ Total combine(ScatterKind kind, Total total, Total value) {
  switch (kind) {
    case ScatterKind::sum:
      return rounded(op_add(total, value));
    case ScatterKind::product:
      return rounded(op_multiply(total, value));
    case ScatterKind::minimum:
      return op_minimum(total, value);
    default:
      return op_maximum(total, value);
  }
}

/// for_each(visit) calls visit(offset) for each of the updates that meet at `target`, in order.
template <typename ForEach>
__device__ void apply(const ScatterArguments& a, Index target, ForEach for_each) {
  if (a.kind == ScatterKind::replace) {
    Index last = 0;
    for_each([&](Index update) { last = update; });
    replace(a, target, last);
    return;
  }
  Total total = read(a.output, target);
  if (a.kind == ScatterKind::mean) {
    Mean<Total> mean{1};
    for_each([&](Index /*update*/) { ++mean.size; });
    mean.add(total);
    for_each([&](Index update) { mean.add(read(a.updates.data, update)); });
    total = mean.result();
  } else if (is_real<Element> && a.kind == ScatterKind::complex_product) {
    Total imaginary = read(a.output, target + 1);
    for_each([&](Index update) {
      const Total x = read(a.updates.data, update);
      const Total y = read(a.updates.data, update + 1);
      const Total real = total * x - imaginary * y;
      imaginary = total * y + imaginary * x;
      total = real;
    });
    write(a.output, target + 1, imaginary);
  } else {
    for_each([&](Index update) { total = combine(a.kind, total, read(a.updates.data, update)); });
  }
  write(a.output, target, total);
}

/// For a few rivals: each thread looks at all of them.
extern "C" __global__ void apply_directly(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const ScatterPlace place = place_at(a, i);
    const Aim aim = aim_of(a, place, place.rival);
    unsigned meeting = 1U << place.rival;
    for (int rival = 0; rival < a.rivals.count; ++rival) {
      const bool meets = rival != place.rival && aim_of(a, place, rival).slot == aim.slot;
      meeting |= meets ? 1U << rival : 0;
    }
    if (aim.slot != no_slot && __ffs(meeting) - 1 == place.rival) {
      apply(a, aim.target, [&](auto visit) {
        for (unsigned left = meeting; left != 0; left &= left - 1) {
          visit(update_offset(a, place, __ffs(left) - 1));
        }
      });
    }
  }
}

/// Calls visit(place, aim, winner) for each position whose indices are in range.
template <typename Visitor>
__device__ void for_each_claim(const ScatterArguments& a, Visitor visit) {
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const ScatterPlace place = place_at(a, i);
    const Aim aim = aim_of(a, place, place.rival);
    if (aim.slot != no_slot) {
      visit(place, aim, a.winners[place.line * a.indexed.count + aim.slot]);
    }
  }
}

/// To replace, the rivals claim their slots, and the last one wins. Only the slots in use are
/// cleared first.
extern "C" __global__ void clear_claims(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for_each_claim(a, [](const ScatterPlace& /*place*/, Aim /*aim*/, uint64& winner) { winner = 0; });
}

extern "C" __global__ void make_claims(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for_each_claim(a, [](const ScatterPlace& place, Aim /*aim*/, uint64& winner) {
    atomicMax(&winner, static_cast<uint64>(place.rival));
  });
}

extern "C" __global__ void apply_winners(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for_each_claim(a, [&](const ScatterPlace& place, Aim aim, uint64 winner) {
    if (winner == static_cast<uint64>(place.rival)) {
      replace(a, aim.target, update_offset(a, place, place.rival));
    }
  });
}

/// Otherwise each line's rivals are sorted by their slots, which this lists.
extern "C" __global__ void list_slots(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const ScatterPlace place = place_at(a, i);
    a.slots[place.line * a.rivals.count + place.rival] = aim_of(a, place, place.rival).slot;
  }
}

/// The end of the ranks from `first` on whose rivals have this slot.
__device__ Index end_of_slot(const Index* slots, const Index* order, Index first, Index count,
                             Index slot) {
  const auto has_slot = [&](Index rank) { return rank < count && slots[order[rank]] == slot; };
  Index step = 1;
  for (; has_slot(first + step); step *= 2) {
    first += step;
  }
  for (step /= 2; step > 0; step /= 2) {
    first += has_slot(first + step) ? step : 0;
  }
  return first + 1;
}

/// An embedding's gradient may have thousands of rivals in one slot. They are still added in order,
/// but many are loaded at once.
__device__ void add_rivals(const ScatterArguments& a, const ScatterPlace& place, Index target,
                           const Index* order, Index count) {
  constexpr int batch = 16;
  Total total = read(a.output, target);
  const auto value_of = [&](Index rank) {
    return read(a.updates.data, place.update + order[rank] * a.updates.strides[0]);
  };
  Index rank = 0;
  for (; rank + batch <= count; rank += batch) {
    decltype(value_of(0)) values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      values[i] = value_of(rank + i);
    }
#pragma unroll
    for (const auto value : values) {
      total = combine(ScatterKind::sum, total, value);
    }
  }
  for (; rank < count; ++rank) {
    total = combine(ScatterKind::sum, total, value_of(rank));
  }
  write(a.output, target, total);
}

/// Here a thread's `rival` counts along the sorted order. The first of each slot does the work.
extern "C" __global__ void apply_sorted(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const ScatterPlace place = place_at(a, i);
    const Index* slots = a.slots + place.line * a.rivals.count;
    const Index* order = a.order + place.line * a.rivals.count;
    const Index first = place.rival;
    const Aim aim = aim_of(a, place, order[first]);
    if (aim.slot == no_slot || (first > 0 && slots[order[first - 1]] == aim.slot)) {
      continue;
    }
    const Index end = end_of_slot(slots, order, first, a.rivals.count, aim.slot);
    if (a.kind == ScatterKind::sum && a.rivals.rank == 1) {
      add_rivals(a, place, aim.target, order + first, end - first);
      continue;
    }
    apply(a, aim.target, [&](auto visit) {
      for (Index rank = first; rank < end; ++rank) {
        visit(update_offset(a, place, order[rank]));
      }
    });
  }
}

}  // namespace tenon::cuda
