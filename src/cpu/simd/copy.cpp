// Kernels that only move elements: transposing, copying and looking up.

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

template <typename T>
class Transposer {
 public:
  Transposer(Block<const void> source, Block<void> target) : source_(source), target_(target) {}

  HWY_INLINE void run(int64_t rows, int64_t columns) const {
    if (try_few<2>(rows, columns) || try_few<3>(rows, columns) || try_few<4>(rows, columns)) {
      return;
    }
    if (rows < side || columns < side) {
      return one_by_one(rows, columns);
    }
    // A band of rows fills whole cache lines of the target. The last squares overlap those before.
    constexpr int64_t band = 64 / sizeof(T);
    for (int64_t first = 0; first < rows; first += band) {
      for (int64_t column = 0; column < columns; column += side) {
        for (int64_t row = first; row < std::min(first + band, rows); row += side) {
          square(std::min(row, rows - side), std::min(column, columns - side));
        }
      }
    }
  }

 private:
  static constexpr int side = HWY_TARGET == HWY_SCALAR ? 1 : 16 / sizeof(T);

  HWY_INLINE void move(int64_t from, int64_t to) const {
    write_element(target_.data, to, read_element<T>(source_.data, from));
  }

  HWY_INLINE void one_by_one(int64_t rows, int64_t columns) const {
    const bool goes_down = rows > columns;
    const int64_t from_step = goes_down ? source_.stride : 1;
    const int64_t to_step = goes_down ? 1 : target_.stride;
    for (int64_t line = 0; line < std::min(rows, columns); ++line) {
      for (int64_t i = 0; i < std::max(rows, columns); ++i) {
        move(line * (goes_down ? 1 : source_.stride) + i * from_step,
             line * (goes_down ? target_.stride : 1) + i * to_step);
      }
    }
  }

  /// Between the planes and the pixels of an image. The compiler turns these loops into shuffles.
  template <int Few>
  HWY_INLINE bool try_few(int64_t rows, int64_t columns) const {
    if constexpr (Few >= side) {
      return false;
    } else if (rows == Few && target_.stride == Few) {
      for (int64_t i = 0; i < columns; ++i) {
        for (int plane = 0; plane < Few; ++plane) {
          move(plane * source_.stride + i, i * Few + plane);
        }
      }
      return true;
    } else if (columns == Few && source_.stride == Few) {
      for (int64_t i = 0; i < rows; ++i) {
        for (int plane = 0; plane < Few; ++plane) {
          move(i * Few + plane, plane * target_.stride + i);
        }
      }
      return true;
    }
    return false;
  }

  /// Each round interleaves the upper half of the lines with the lower, like a shuffle of cards.
  HWY_INLINE void square(int64_t row, int64_t column) const {
#if HWY_TARGET == HWY_SCALAR
    move(row * source_.stride + column, column * target_.stride + row);
#else
    const hn::FixedTag<T, side> tag;
    // From a pointer to T, the compiler would assume its alignment.
    const hn::Repartition<uint8_t, decltype(tag)> bytes;
    constexpr int64_t width = sizeof(T);
    const auto* from =
        static_cast<const uint8_t*>(source_.data) + (row * source_.stride + column) * width;
    auto* to = static_cast<uint8_t*>(target_.data) + (column * target_.stride + row) * width;
    hn::Vec<decltype(tag)> lines[side];
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) {
      lines[i] = hn::BitCast(tag, hn::LoadU(bytes, from + i * source_.stride * width));
    }
#pragma GCC unroll 4
    for (int round = 1; round < side; round *= 2) {
      hn::Vec<decltype(tag)> mixed[side];
#pragma GCC unroll 8
      for (int i = 0; i < side; i += 2) {
        mixed[i] = hn::InterleaveLower(tag, lines[i / 2], lines[(i + side) / 2]);
        mixed[i + 1] = hn::InterleaveUpper(tag, lines[i / 2], lines[(i + side) / 2]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) {
        lines[i] = mixed[i];
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) {
      hn::StoreU(hn::BitCast(bytes, lines[i]), bytes, to + i * target_.stride * width);
    }
#endif
  }

  Block<const void> source_;
  Block<void> target_;
};

template <typename T>
HWY_FLATTEN void transpose(Block<const void> source, Block<void> target, int64_t rows,
                           int64_t columns) {
  Transposer<T>(source, target).run(rows, columns);
}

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

/// Many rows that lie a multiple of 1 KB apart push each other out of the cache, half used.
bool rows_collide(int64_t count, int64_t stride_bytes) {
  return count > 8 && stride_bytes % 1024 == 0;
}

/// Rows that would collide are moved in long pieces, to or from a buffer.
void transpose_elements(int64_t width, Block<const void> source, Block<void> target, int64_t rows,
                        int64_t columns) {
  const auto plain = with_bits_of_width(width, []<typename T>(T) { return transpose<T>; });
  const int64_t from_stride = source.stride * width;
  const int64_t to_stride = target.stride * width;
  const bool stages_target = rows * width >= 128 && rows_collide(columns, to_stride);
  const bool stages_source = columns * width >= 128 && rows_collide(rows, from_stride);
  if (!stages_target && !stages_source) {
    return plain(source, target, rows, columns);
  }
  constexpr int64_t lines = 16;
  constexpr int64_t line_bytes = 1024;
  constexpr int64_t pitch = line_bytes + 64;
  alignas(64) std::array<std::byte, lines * pitch> buffer;
  const int64_t height = std::min(rows, stages_target ? line_bytes / width : lines);
  const int64_t length = std::min(columns, stages_target ? lines : line_bytes / width);
  for (int64_t next_row = 0; next_row < rows; next_row += height) {
    for (int64_t next_column = 0; next_column < columns; next_column += length) {
      // The last blocks overlap those before.
      const int64_t row = std::min(next_row, rows - height);
      const int64_t column = std::min(next_column, columns - length);
      const auto* from =
          static_cast<const std::byte*>(source.data) + row * from_stride + column * width;
      auto* to = static_cast<std::byte*>(target.data) + column * to_stride + row * width;
      if (stages_target) {
        plain({from, source.stride}, {buffer.data(), pitch / width}, height, length);
        for (int64_t line = 0; line < length; ++line) {
          copy_bytes(&buffer[line * pitch], to + line * to_stride, height * width);
        }
      } else {
        for (int64_t line = 0; line < height; ++line) {
          copy_bytes(from + line * from_stride, &buffer[line * pitch], length * width);
        }
        plain({buffer.data(), pitch / width}, {to, target.stride}, height, length);
      }
    }
  }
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
  return {transpose_elements, copy_bytes, look_up_bytes};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::CopyKernels tenon::cpu::copy_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
