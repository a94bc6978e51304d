// Scatter, with a thread for each update. Of the updates that meet, one thread applies all in
// order, so no result depends on timing. scatter.cpp chooses among three ways to find that thread.
// Where very many meet, others first total spans of them. Integers, whose order does not matter,
// take atomics.

#include "cuda/indexing/scatter_parameters.h"
#include "cuda/tiles/fault.cuh"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/totals.cuh"

namespace tenon::cuda {

constexpr Index no_slot = -1;

__device__ ScatterPlace place_at(const ScatterArguments& a, Index position) {
  ScatterPlace place{};
  for (int axis = a.extents.rank - 1; axis >= 0; --axis) {
    const Index outer = axis == 0 ? 0 : divided(a.extents, position, axis);
    const Index coordinate = position - outer * a.extents.sizes[axis];
    place.update += coordinate * a.steps[axis].update;
    place.index += coordinate * a.steps[axis].index;
    place.target += coordinate * a.steps[axis].target;
    place.line += coordinate * a.steps[axis].line;
    place.rival += coordinate * a.steps[axis].rival;
    place.member += coordinate * a.steps[axis].member;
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

template <typename T>
__device__ void combine_atomically(ScatterKind kind, T* target, T value) {
  if constexpr (same<T, int32> || same<T, uint32> || same<T, int64> || same<T, uint64>) {
    if (kind == ScatterKind::minimum) {
      atomicMin(target, value);
    } else if (kind == ScatterKind::maximum) {
      atomicMax(target, value);
    } else if constexpr (sizeof(T) == 8) {
      atomicAdd(reinterpret_cast<uint64*>(target), static_cast<uint64>(value));
    } else {
      atomicAdd(target, value);
    }
  }
}

extern "C" __global__ void apply_atomically(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const ScatterPlace place = place_at(a, i);
    if (const Aim aim = aim_of(a, place, place.rival); aim.slot != no_slot) {
      combine_atomically(
          a.kind, static_cast<Element*>(a.output) + aim.target,
          static_cast<const Element*>(a.updates.data)[update_offset(a, place, place.rival)]);
    }
  }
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

extern "C" __global__ void order_slots(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    a.sorted_slots[i] = a.slots[i - i % a.rivals.count + a.order[i]];
  }
}

/// One update of each of a line's rivals, in their sorted order. The place's `rival` is a rank.
class SortedLine {
 public:
  __device__ SortedLine(const ScatterArguments& a, const ScatterPlace& place)
      : a_(a),
        place_(place),
        slots_(a.sorted_slots + place.line * a.rivals.count),
        order_(a.order + place.line * a.rivals.count) {}

  __device__ void total_span(Index span) const {
    const Index first = span * scatter_span;
    const Index end = first + scatter_span;
    if (is_associative() && slots_[first] == slots_[end - 1]) {
      span_total(span) = fold_updates(value_at(first), first + 1, end);
    }
  }

  /// The first rank of each slot does the work.
  __device__ void apply_slot() const {
    const Index first = place_.rival;
    const Index slot = slots_[first];
    if (slot == no_slot || (first > 0 && slots_[first - 1] == slot)) {
      return;
    }
    const Index target = target_of(slot);
    const Index end = end_of_slot(first, slot);
    if (!is_associative()) {
      apply(a_, target, [&](auto visit) {
        for (Index rank = first; rank < end; ++rank) {
          visit(update_offset(a_, place_, order_[rank]));
        }
      });
      return;
    }
    const Index first_span = (first + scatter_span - 1) / scatter_span;
    const Index end_span = max(end / scatter_span, first_span);
    Total total = fold_updates(read(a_.output, target), first, min(first_span * scatter_span, end));
    total = fold(total, first_span, end_span, [&](Index span) { return span_total(span); });
    write(a_.output, target, fold_updates(total, end_span * scatter_span, end));
  }

 private:
  __device__ bool is_associative() const {
    return a_.kind == ScatterKind::sum || a_.kind == ScatterKind::minimum ||
           a_.kind == ScatterKind::maximum;
  }

  __device__ Total value_at(Index rank) const {
    return read(a_.updates.data, update_offset(a_, place_, order_[rank]));
  }

  __device__ Total& span_total(Index span) const {
    return static_cast<Total*>(a_.span_totals)[span * a_.rival_updates + place_.member];
  }

  __device__ Index target_of(Index slot) const {
    Index target = place_.target;
    for (int axis = a_.indexed.rank - 1; axis >= 0; --axis) {
      const Index outer = axis == 0 ? 0 : divided(a_.indexed, slot, axis);
      target += (slot - outer * a_.indexed.sizes[axis]) * a_.indexed_strides[axis];
      slot = outer;
    }
    return target;
  }

  __device__ Index end_of_slot(Index first, Index slot) const {
    const auto has_slot = [&](Index rank) {
      return rank < a_.rivals.count && slots_[rank] == slot;
    };
    Index step = 1;
    for (; has_slot(first + step); step *= 2) {
      first += step;
    }
    for (step /= 2; step > 0; step /= 2) {
      first += has_slot(first + step) ? step : 0;
    }
    return first + 1;
  }

  /// The values are combined in order, but several are loaded at once.
  template <typename Load>
  __device__ Total fold(Total total, Index first, Index end, Load load) const {
    constexpr int batch = 8;
    for (; first + batch <= end; first += batch) {
      Total values[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        values[i] = load(first + i);
      }
#pragma unroll
      for (const Total value : values) {
        total = combine(a_.kind, total, value);
      }
    }
    for (; first < end; ++first) {
      total = combine(a_.kind, total, load(first));
    }
    return total;
  }

  __device__ Total fold_updates(Total total, Index first, Index end) const {
    return fold(total, first, end, [&](Index rank) { return value_at(rank); });
  }

  const ScatterArguments& a_;
  ScatterPlace place_;
  const Index* slots_;
  const Index* order_;
};

/// Its extents are those of one rival.
extern "C" __global__ void total_spans(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  const Index count = a.rivals.count / scatter_span * a.extents.count;
  for (Index i = thread_index(); i < count; i += thread_count()) {
    SortedLine(a, place_at(a, i % a.extents.count)).total_span(i / a.extents.count);
  }
}

extern "C" __global__ void apply_sorted(const __grid_constant__ ScatterArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    SortedLine(a, place_at(a, i)).apply_slot();
  }
}

}  // namespace tenon::cuda
