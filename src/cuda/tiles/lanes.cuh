#pragma once

// A thread works on a few neighbouring elements at once, so that memory moves 16 bytes at a time.
// Where they are not neighbours in memory, or not aligned, they move one by one.

#include "cuda/tiles/grid.cuh"

namespace tenon::cuda {

template <typename T, int Count>
struct Lanes {
  T at[Count];
};

/// How many elements a thread of a kernel that does arithmetic takes at a time.
template <typename T>
constexpr int wide_lanes_of = sizeof(T) <= 2 ? 8 : 4;

/// The same bytes as whole registers. A load stays in this form past its branch, so that nothing
/// waits for it before the next load has started.
template <int Bytes>
struct alignas(Bytes < 16 ? Bytes : 16) Words {
  unsigned words[Bytes / 4];
};

template <typename To, typename From>
__device__ __forceinline__ To same_bits(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <typename Whole>
__device__ bool is_aligned_for(const void* address) {
  return reinterpret_cast<unsigned long long>(address) % alignof(Whole) == 0;
}

template <int Count, typename T>
__device__ __forceinline__ Lanes<T, Count> load_lanes(const T* first, Index step = 1) {
  if constexpr (Count == 1) {
    return {{*first}};
  } else {
    using Whole = Words<sizeof(T) * Count>;
    Whole whole;
    if (step == 1 && is_aligned_for<Whole>(first)) {
      whole = *reinterpret_cast<const Whole*>(first);
    } else {
      Lanes<T, Count> lanes;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        lanes.at[i] = first[i * step];
      }
      whole = same_bits<Whole>(lanes);
    }
    return same_bits<Lanes<T, Count>>(whole);
  }
}

/// An aligned `T` as one load, or zeros. It is predicated, so several may be on their way at once.
template <typename T>
__device__ __forceinline__ T load_if(bool is_real, const void* source) {
  if constexpr (sizeof(T) == 1) {
    return is_real ? *static_cast<const T*>(source) : T();
  } else if constexpr (sizeof(T) == 2) {
    return same_bits<T>(is_real ? *static_cast<const unsigned short*>(source)
                                : static_cast<unsigned short>(0));
  } else {
    Words<sizeof(T)> whole{};
    if (is_real) {
      whole = *static_cast<const Words<sizeof(T)>*>(source);
    }
    return same_bits<T>(whole);
  }
}

/// An aligned `T` as one store.
template <typename T>
__device__ __forceinline__ void store_whole(void* target, const T& value) {
  if constexpr (sizeof(T) <= 2) {
    *static_cast<T*>(target) = value;
  } else {
    *static_cast<Words<sizeof(T)>*>(target) = same_bits<Words<sizeof(T)>>(value);
  }
}

/// Zeros for an operand that is left out.
template <typename T, int Count>
__device__ __forceinline__ Lanes<T, Count> load_optional(const void* memory, Index offset) {
  if constexpr (Count == 1) {
    return {{memory == nullptr ? T() : static_cast<const T*>(memory)[offset]}};
  } else {
    Words<sizeof(T) * Count> whole{};
    if (memory != nullptr) {
      whole = same_bits<decltype(whole)>(load_lanes<Count>(static_cast<const T*>(memory) + offset));
    }
    return same_bits<Lanes<T, Count>>(whole);
  }
}

template <typename T, int Count>
__device__ __forceinline__ void store_lanes(T* first, const Lanes<T, Count>& lanes,
                                            Index step = 1) {
  if constexpr (Count > 1) {
    using Whole = Words<sizeof(T) * Count>;
    if (step == 1 && is_aligned_for<Whole>(first)) {
      *reinterpret_cast<Whole*>(first) = same_bits<Whole>(lanes);
      return;
    }
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    first[i * step] = lanes.at[i];
  }
}

/// The elements from a row-major position on. They must lie along the last axis.
template <typename T, int Count>
__device__ __forceinline__ Lanes<T, Count> lanes_at(const Extents& extents, const Strided& operand,
                                                    Index position) {
  return load_lanes<Count>(&element_at<T>(extents, operand, position),
                           operand.strides[extents.rank - 1]);
}

template <int Count>
struct LaneCount {
  static constexpr int value = Count;
};

/// Calls visit(position, LaneCount) for this thread's share of the positions: `Count` at a time,
/// as far as the last axis allows.
template <int Count, typename Visitor>
__device__ __forceinline__ void for_own_lanes(const Extents& extents, Visitor visit) {
  const bool rows_are_whole = extents.rank == 1 || extents.sizes[extents.rank - 1] % Count == 0;
  const Index wide_count = rows_are_whole ? extents.count / Count * Count : 0;
#pragma unroll 1
  for (Index i = thread_index() * Count; i < wide_count; i += thread_count() * Count) {
    visit(i, LaneCount<Count>());
  }
#pragma unroll 1
  for (Index i = wide_count + thread_index(); i < extents.count; i += thread_count()) {
    visit(i, LaneCount<1>());
  }
}

}  // namespace tenon::cuda
