// GEMMs that read both operands in place, written once for every type. They serve where packing
// would cost more than the products do: a few columns, tiny matrices, and 64-bit integers.

#include <algorithm>

#define TENON_NEEDS_FLOAT64
#define TENON_SKIPS_SSE4
#include "base/threads/interruption.h"
#include "cpu/device/native_types.h"
#include "cpu/simd/targets.h"
#include "cpu/simd/typed_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/narrow_gemm.cpp"
#include <hwy/foreach_target.h>
// It must follow that.
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// The products that one sum takes in turn. Its error grows with this.
constexpr int64_t sum_length = 256;

template <typename T, typename AnyTag = hn::ScalableTag<T>>
struct Lanes {
  using Tag = AnyTag;
  using Vector = hn::Vec<Tag>;
  static constexpr auto count = static_cast<int64_t>(hn::MaxLanes(Tag()));

  /// Nothing past `some` elements is read. The other lanes are zero.
  static HWY_INLINE Vector load(const T* source, int64_t some) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(Tag(), some), Tag(), source);
#else
    HWY_ALIGN T padded[count] = {};
    for (int64_t i = 0; i < count; ++i) {
      padded[i] = i < some ? read_element<T>(source, i) : 0;
    }
    return hn::Load(Tag(), padded);
#endif
  }

  static HWY_INLINE void store(Vector vector, T* target, int64_t some) {
#if HWY_TARGET == HWY_AVX3
    hn::BlendedStore(vector, hn::FirstN(Tag(), some), Tag(), target);
#else
    HWY_ALIGN T all[count];
    hn::Store(vector, Tag(), all);
    std::memcpy(target, all, some * sizeof(T));
#endif
  }

  static HWY_INLINE Vector multiply_add(Vector left, Vector right, Vector sum) {
    if constexpr (std::is_floating_point_v<T>) {
      return hn::MulAdd(left, right, sum);
    } else {
      return hn::Add(hn::Mul(left, right), sum);
    }
  }
};

/// Vectors run along the columns. Rows past the last repeat it.
template <typename T, int Rows, typename L = Lanes<T>>
HWY_INLINE void sum_rows(const NarrowGemm& gemm, int64_t row, int64_t column) {
  const typename L::Tag tag;
  const int64_t columns = std::min(gemm.columns - column, L::count);
  const T* left[Rows];
  typename L::Vector totals[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    left[r] =
        static_cast<const T*>(gemm.left.data) + std::min(row + r, gemm.rows - 1) * gemm.left.stride;
    totals[r] = hn::Zero(tag);
  }
  const T* right = static_cast<const T*>(gemm.right.data) + column;
  for (int64_t first = 0; first < gemm.k_size; first += sum_length) {
    if (HWY_UNLIKELY(first > 0 && first % InterruptionPoll::interval == 0)) {
      Interruption::check();
    }
    typename L::Vector sums[Rows];
#pragma GCC unroll 8
    for (auto& sum : sums) {
      sum = hn::Zero(tag);
    }
    for (int64_t k = first; k < std::min(first + sum_length, gemm.k_size); ++k) {
      const auto line = L::load(right + k * gemm.right.stride, columns);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        sums[r] = L::multiply_add(hn::Set(tag, read_element<T>(left[r], k)), line, sums[r]);
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      totals[r] += sums[r];
    }
  }
  const auto bias = gemm.bias == nullptr
                        ? hn::Zero(tag)
                        : L::load(static_cast<const T*>(gemm.bias) + column, columns);
  T* output = static_cast<T*>(gemm.output) + row * gemm.columns + column;
  // A store may reach into the rows that follow, which are stored later.
  const int64_t rows_after = gemm.rows - row - Rows;
  if (gemm.columns <= L::count ? rows_after * gemm.columns >= L::count
                               : rows_after >= 0 && columns == L::count) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      hn::StoreU(totals[r] + bias, tag, output + r * gemm.columns);
    }
    return;
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    if (row + r < gemm.rows) {
      L::store(totals[r] + bias, output + r * gemm.columns, columns);
    }
  }
}

template <typename T>
HWY_FLATTEN void multiply_by_rows(const NarrowGemm& given) {
  const NarrowGemm gemm = given;
  // A long vector's stores would cross a cache line in nearly every row.
  using Short = Lanes<T, hn::CappedTag<T, 4>>;
  if constexpr (Short::count < Lanes<T>::count) {
    if (gemm.columns <= Short::count && gemm.k_size <= 16) {
      for (int64_t row = 0; row < gemm.rows; row += 4) {
        sum_rows<T, 4, Short>(gemm, row, 0);
      }
      return;
    }
  }
  // Integer sums have no latency to hide, and scalars have too few registers.
  constexpr int most = std::is_floating_point_v<T> && Lanes<T>::count > 1 ? 8 : 4;
  for (int64_t row = 0; row < gemm.rows; row += most) {
    for (int64_t column = 0; column < gemm.columns; column += Lanes<T>::count) {
      if (most > 4 && gemm.rows - row > 4) {
        sum_rows<T, most>(gemm, row, column);
      } else {
        sum_rows<T, 4>(gemm, row, column);
      }
    }
  }
}

/// Vectors run along K.
template <typename T, int Rows>
HWY_INLINE void sum_along_k(const NarrowGemm& gemm, int64_t row, int64_t column) {
  using L = Lanes<T>;
  const typename L::Tag tag;
  const T* left = static_cast<const T*>(gemm.left.data) + row * gemm.left.stride;
  const T* right = static_cast<const T*>(gemm.right.data) + column * gemm.right.stride;
  T totals[Rows] = {};
  for (int64_t first = 0; first < gemm.k_size; first += sum_length * L::count) {
    if (HWY_UNLIKELY(first > 0 && first % InterruptionPoll::interval == 0)) {
      Interruption::check();
    }
    typename L::Vector sums[Rows];
#pragma GCC unroll 4
    for (auto& sum : sums) {
      sum = hn::Zero(tag);
    }
    const auto add = [&](int64_t k, int64_t some) HWY_ATTR {
      const auto factors = L::load(right + k, some);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) {
        sums[r] = L::multiply_add(L::load(left + r * gemm.left.stride + k, some), factors, sums[r]);
      }
    };
    const int64_t end = std::min(first + sum_length * L::count, gemm.k_size);
    int64_t k = first;
    for (; k + L::count <= end; k += L::count) {
      add(k, L::count);
    }
    if (k < end) {
      add(k, end - k);
    }
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      totals[r] += hn::GetLane(hn::SumOfLanes(tag, sums[r]));
    }
  }
  const T bias = gemm.bias == nullptr ? 0 : read_element<T>(gemm.bias, column);
  for (int r = 0; r < Rows; ++r) {
    static_cast<T*>(gemm.output)[(row + r) * gemm.columns + column] = totals[r] + bias;
  }
}

template <typename T>
HWY_FLATTEN void multiply_by_columns(const NarrowGemm& given) {
  const NarrowGemm gemm = given;
  for (int64_t row = 0; row < gemm.rows; row += gemm.rows - row >= 4 ? 4 : 1) {
    for (int64_t column = 0; column < gemm.columns; ++column) {
      gemm.rows - row >= 4 ? sum_along_k<T, 4>(gemm, row, column)
                           : sum_along_k<T, 1>(gemm, row, column);
    }
  }
}

NarrowLoop narrow_gemm_for(ElementType type, bool is_transposed) {
  const auto loop_of = [=]<typename T>(T) -> NarrowLoop {
    return is_transposed ? multiply_by_columns<T> : multiply_by_rows<T>;
  };
  if (type == ElementType::float32 || type == ElementType::float64) {
    return type == ElementType::float32 ? loop_of(float{}) : loop_of(double{});
  }
  // Sums wrap, so either sign takes unsigned arithmetic.
  if (is_integer(type) && width_of(type) >= 4) {
    return width_of(type) == 4 ? loop_of(std::uint32_t{}) : loop_of(std::uint64_t{});
  }
  return nullptr;
}

NarrowKernels table() {
  return {narrow_gemm_for};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::NarrowKernels tenon::cpu::narrow_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
