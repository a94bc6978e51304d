// Kernels that only move elements: copying and looking up.

#include <algorithm>
#include <cstring>

#include "cpu/device/native_types.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::uint8_t;

using ByteTag = hn::ScalableTag<uint8_t>;
constexpr auto vector_bytes = static_cast<int64_t>(hn::MaxLanes(ByteTag()));

/// On some of AMD's processors, memcpy() is five times slower if its ends are not aligned alike.
void copy_bytes(const std::byte* source, std::byte* target, int64_t count) {
  const auto* from = reinterpret_cast<const uint8_t*>(source);
  auto* to = reinterpret_cast<uint8_t*>(target);
  const auto distance =
      reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  if (count < vector_bytes || vector_bytes < 16 || (count > 2048 && distance % 32 == 0)) {
    std::memcpy(to, from, count);
    return;
  }
  for (int64_t done = 0; done + vector_bytes < count; done += vector_bytes) {
    hn::StoreU(hn::LoadU(ByteTag(), from + done), ByteTag(), to + done);
  }
  const int64_t last = count - vector_bytes;
  hn::StoreU(hn::LoadU(ByteTag(), from + last), ByteTag(), to + last);
}

/// Calls work(tag) for the widest vector that a row fills.
template <int Bytes = vector_bytes>
HWY_INLINE void with_widest(int64_t row_bytes, auto work) {
  if constexpr (Bytes > 1) {
    if (row_bytes < Bytes) {
      return with_widest<Bytes / 2>(row_bytes, work);
    }
  }
  work(hn::CappedTag<uint8_t, Bytes>());
}

/// A row's last vector overlaps the one before.
HWY_FLATTEN void copy_rows(Block<const std::byte> source, Block<std::byte> target, int64_t rows,
                           int64_t bytes) {
  with_widest(bytes, [=](auto tag) HWY_ATTR {
    const auto step = static_cast<int64_t>(hn::MaxLanes(tag));
    const auto* from = reinterpret_cast<const uint8_t*>(source.data);
    auto* to = reinterpret_cast<uint8_t*>(target.data);
    for (int64_t row = 0; row < rows; ++row, from += source.stride, to += target.stride) {
      for (int64_t done = 0; done + step < bytes; done += step) {
        hn::StoreU(hn::LoadU(tag, from + done), tag, to + done);
      }
      hn::StoreU(hn::LoadU(tag, from + bytes - step), tag, to + bytes - step);
    }
  });
}

template <typename T>
HWY_FLATTEN void fill_rows_of(Block<const void> source, Block<void> target, int64_t rows,
                              int64_t columns) {
  const auto fill = [=](auto tag) HWY_ATTR {
    const auto step = static_cast<int64_t>(hn::MaxLanes(tag));
    T* to = static_cast<T*>(target.data);
    for (int64_t row = 0; row < rows; ++row, to += target.stride) {
      const auto values = hn::Set(tag, read_element<T>(source.data, row * source.stride));
      for (int64_t done = 0; done + step < columns; done += step) {
        hn::StoreU(values, tag, to + done);
      }
      hn::StoreU(values, tag, to + columns - step);
    }
  };
  if (columns * int64_t{sizeof(T)} >= vector_bytes) {
    return fill(hn::ScalableTag<T>());
  }
  fill(hn::CappedTag<T, 16 / sizeof(T)>());
}

void fill_rows(int64_t width, Block<const void> source, Block<void> target, int64_t rows,
               int64_t columns) {
  with_bits_of_width(width, []<typename T>(T) { return fill_rows_of<T>; })(source, target, rows,
                                                                           columns);
}

/// x86's shuffle reaches 16 entries, and gives 0 for a negative index. So an index that falls by 16
/// for each part of the table takes entries from all the parts up to its own. Each part is held as
/// its difference from the one before, and those telescope.
void look_up_bytes(const uint8_t* table, const uint8_t* input, uint8_t* output, int64_t count) {
  int64_t done = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  const ByteTag bytes;
  hn::Vec<ByteTag> parts[16];
  for (int64_t part = 0; part < 16; ++part) {
    const auto before =
        part % 8 == 0 ? hn::Zero(bytes) : hn::LoadDup128(bytes, table + 16 * (part - 1));
    parts[part] = hn::Xor(hn::LoadDup128(bytes, table + 16 * part), before);
  }
  for (; done + vector_bytes <= count; done += vector_bytes) {
    const auto given = hn::LoadU(bytes, input + done);
    auto index = hn::And(given, hn::Set(bytes, 127));
    const auto is_lower = hn::Eq(index, given);
    auto lower = hn::Zero(bytes);
    auto upper = hn::Zero(bytes);
#pragma GCC unroll 8
    for (int part = 0; part < 8; ++part) {
      lower = hn::Xor(lower, hn::TableLookupBytesOr0(parts[part], index));
      upper = hn::Xor(upper, hn::TableLookupBytesOr0(parts[8 + part], index));
      index -= hn::Set(bytes, 16);
    }
    hn::StoreU(hn::IfThenElse(is_lower, lower, upper), bytes, output + done);
  }
#endif
  for (; done < count; ++done) {
    output[done] = table[input[done]];
  }
}

CopyKernels table() {
  return {copy_bytes, copy_rows, fill_rows, look_up_bytes};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::CopyKernels tenon::cpu::copy_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
