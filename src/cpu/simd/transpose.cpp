// Transposing. Shuffles are cheap within 16 bytes, so a vector holds several squares of that side,
// and loads or stores move the pieces between them.

#include <algorithm>
#include <numeric>

#include "cpu/device/native_types.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/transpose.cpp"
#include <hwy/foreach_target.h>
// It must follow that.
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::uint8_t;

#if HWY_TARGET != HWY_SCALAR

/// A vector of pieces of 16 bytes that lie `step` apart.
template <typename Bytes>
HWY_INLINE hn::Vec<Bytes> load_pieces(Bytes bytes, const uint8_t* from, int64_t step) {
  if constexpr (constexpr int64_t pieces = hn::MaxLanes(Bytes()) / 16; pieces == 1) {
    return hn::LoadU(bytes, from);
  } else {
    const hn::Half<Bytes> half;
    return hn::Combine(bytes, load_pieces(half, from + pieces / 2 * step, step),
                       load_pieces(half, from, step));
  }
}

template <int Piece, typename Bytes>
HWY_INLINE auto piece_of(Bytes /*bytes*/, hn::Vec<Bytes> vector) {
  const hn::Half<Bytes> half;
  if constexpr (constexpr int pieces = hn::MaxLanes(Bytes()) / 16; pieces == 1) {
    return vector;
  } else if constexpr (Piece < pieces / 2) {
    return piece_of<Piece>(half, hn::LowerHalf(half, vector));
  } else {
    return piece_of<Piece - pieces / 2>(half, hn::UpperHalf(half, vector));
  }
}

/// Each round interleaves the upper half of the lines with the lower, like a shuffle of cards.
template <typename T, typename Bytes, int Side>
HWY_INLINE void turn_squares(Bytes bytes, hn::Vec<Bytes> (&lines)[Side]) {
  const hn::Repartition<T, Bytes> tag;
#pragma GCC unroll 4
  for (int round = 1; round < Side; round *= 2) {
    hn::Vec<Bytes> mixed[Side];
#pragma GCC unroll 8
    for (int i = 0; i < Side; i += 2) {
      const auto first = hn::BitCast(tag, lines[i / 2]);
      const auto second = hn::BitCast(tag, lines[(i + Side) / 2]);
      mixed[i] = hn::BitCast(bytes, hn::InterleaveLower(tag, first, second));
      mixed[i + 1] = hn::BitCast(bytes, hn::InterleaveUpper(tag, first, second));
    }
#pragma GCC unroll 16
    for (int i = 0; i < Side; ++i) {
      lines[i] = mixed[i];
    }
  }
}

/// Squares above each other, so that a store is a whole vector. There must be a vector of rows.
/// Fewer columns than a side are read past their end. The last tiles overlap those before.
template <typename T, typename Bytes>
HWY_NOINLINE void transpose_tall(Block<const uint8_t> source, Block<uint8_t> target, int64_t rows,
                                 int64_t columns) {
  constexpr int side = 16 / sizeof(T);
  constexpr int64_t height = hn::MaxLanes(Bytes()) / sizeof(T);
  // A band of rows fills whole cache lines of the target.
  constexpr int64_t band = 64 / sizeof(T);
  for (int64_t first = 0; first < rows; first += band) {
    const int64_t end = std::min(first + band, rows);
    for (int64_t next = 0; next < columns; next += side) {
      const int64_t column = std::max<int64_t>(std::min(next, columns - side), 0);
#pragma GCC unroll 1
      for (int64_t top = first; top < end; top += height) {
        const int64_t row = std::min(top, rows - height);
        const uint8_t* from = source.data + row * source.stride + column * sizeof(T);
        uint8_t* to = target.data + column * target.stride + row * sizeof(T);
        hn::Vec<Bytes> lines[side];
#pragma GCC unroll 16
        for (int i = 0; i < side; ++i) {
          lines[i] = load_pieces(Bytes(), from + i * source.stride, side * source.stride);
        }
        turn_squares<T>(Bytes(), lines);
#pragma GCC unroll 16
        for (int i = 0; i < side; ++i) {
          if (i < columns) {
            hn::StoreU(lines[i], Bytes(), to + i * target.stride);
          }
        }
      }
    }
  }
}

/// Squares beside each other, so that a load is a whole vector. There must be a vector of columns.
/// Fewer rows than a side are written past their end, where the next of the target's rows follow.
template <typename T, typename Bytes>
HWY_NOINLINE void transpose_wide(Block<const uint8_t> source, Block<uint8_t> target, int64_t rows,
                                 int64_t columns) {
  constexpr int side = 16 / sizeof(T);
  constexpr int64_t length = hn::MaxLanes(Bytes()) / sizeof(T);
  for (int64_t next = 0; next < columns; next += length) {
    const int64_t column = std::min(next, columns - length);
#pragma GCC unroll 1
    for (int64_t top = 0; top < rows; top += side) {
      const int64_t row = std::max<int64_t>(std::min(top, rows - side), 0);
      const uint8_t* from = source.data + row * source.stride + column * sizeof(T);
      uint8_t* to = target.data + column * target.stride + row * sizeof(T);
      hn::Vec<Bytes> lines[side];
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) {
        lines[i] = hn::LoadU(Bytes(), from + (i < rows ? i : 0) * source.stride);
      }
      turn_squares<T>(Bytes(), lines);
      const auto store_square = [&]<int Piece>() HWY_ATTR {
#pragma GCC unroll 16
        for (int i = 0; i < side; ++i, to += target.stride) {
          hn::StoreU(piece_of<Piece>(Bytes(), lines[i]), hn::Full128<uint8_t>(), to);
        }
      };
      [&]<int... Pieces>(std::integer_sequence<int, Pieces...>) HWY_ATTR {
        (store_square.template operator()<Pieces>(), ...);
      }(std::make_integer_sequence<int, length / side>());
    }
  }
}

#endif

template <typename T>
class Transposer {
 public:
  Transposer(Block<const void> source, Block<void> target) : source_(source), target_(target) {}

  HWY_INLINE void run(int64_t rows, int64_t columns) const {
    if (try_few<2>(rows, columns) || try_few<3>(rows, columns) || try_few<4>(rows, columns)) {
      return;
    }
    const auto [first_row, first_column] = by_squares(rows, columns);
    const bool goes_down = rows - first_row > columns - first_column;
    const int64_t lines = goes_down ? columns - first_column : rows - first_row;
    const int64_t length = goes_down ? rows - first_row : columns - first_column;
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t row = first_row + (goes_down ? 0 : line);
      const int64_t column = first_column + (goes_down ? line : 0);
      int64_t from = row * source_.stride + column;
      int64_t to = column * target_.stride + row;
      for (int64_t i = 0; i < length; ++i) {
        move(from, to);
        from += goes_down ? source_.stride : 1;
        to += goes_down ? 1 : target_.stride;
      }
    }
  }

 private:
  static constexpr int64_t width = sizeof(T);
  static constexpr int64_t side = HWY_TARGET == HWY_SCALAR ? 1 : 16 / width;

  HWY_INLINE void move(int64_t from, int64_t to) const {
    write_element(target_.data, to, read_element<T>(source_.data, from));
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

  /// Returns the row and the column at which what is left begins.
  HWY_INLINE std::pair<int64_t, int64_t> by_squares([[maybe_unused]] int64_t rows,
                                                    [[maybe_unused]] int64_t columns) const {
#if HWY_TARGET != HWY_SCALAR
    using Bytes = hn::ScalableTag<uint8_t>;
    constexpr int64_t length = hn::MaxLanes(Bytes()) / width;
    const Block<const uint8_t> from{static_cast<const uint8_t*>(source_.data),
                                    source_.stride * width};
    const Block<uint8_t> to{static_cast<uint8_t*>(target_.data), target_.stride * width};
    // What reaches past its own end must stop short of the end of the whole.
    const int64_t readable_rows = columns >= side      ? rows
                                  : source_.stride > 0 ? rows - ceil_div(side, source_.stride)
                                                       : 0;
    const int64_t writable_columns = rows >= side             ? columns
                                     : target_.stride == rows ? columns - ceil_div(side, rows)
                                                              : 0;
    if (readable_rows >= length) {
      transpose_tall<T, Bytes>(from, to, readable_rows, columns);
      return {readable_rows, 0};
    }
    if (writable_columns >= length) {
      transpose_wide<T, Bytes>(from, to, rows, writable_columns);
      return {0, writable_columns};
    }
    if (readable_rows >= side) {
      transpose_tall<T, hn::Full128<uint8_t>>(from, to, readable_rows, columns);
      return {readable_rows, 0};
    }
#endif
    return {0, 0};
  }

  Block<const void> source_;
  Block<void> target_;
};

template <typename T>
HWY_FLATTEN void transpose(Block<const void> source, Block<void> target, int64_t rows,
                           int64_t columns) {
  Transposer<T>(source, target).run(rows, columns);
}

/// Whether so many rows, in use at once, would push each other out of the L1 cache half used.
bool rows_collide(int64_t count, int64_t stride_bytes) {
  constexpr int64_t way_bytes = 4096;
  constexpr int64_t ways = 8;
  return stride_bytes != 0 && stride_bytes % 1024 == 0 &&
         count * std::gcd(stride_bytes, way_bytes) > ways * way_bytes;
}

HWY_INLINE void copy_line(const std::byte* from, std::byte* to, int64_t bytes) {
  int64_t done = 0;
  for (; done + 64 <= bytes; done += 64) {
    std::memcpy(to + done, from + done, 64);
  }
  if (done < bytes) {
    std::memcpy(to + bytes - 64, from + bytes - 64, 64);
  }
}

/// Rows that would collide are moved in long pieces, to or from a buffer.
void transpose_elements(int64_t width, Block<const void> source, Block<void> target, int64_t rows,
                        int64_t columns) {
  const auto plain = with_bits_of_width(width, []<typename T>(T) { return transpose<T>; });
  const int64_t from_stride = source.stride * width;
  const int64_t to_stride = target.stride * width;
  // A small target stays in the cache. Of the source, only a band is in use.
  const bool stages_target = rows * width >= 128 && columns * to_stride > 48 * 1024 &&
                             to_stride % 1024 == 0 && columns > 8;
  const bool stages_source =
      columns * width >= 128 && rows_collide(std::min(rows, 64 / width), from_stride);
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
          copy_line(&buffer[line * pitch], to + line * to_stride, height * width);
        }
      } else {
        for (int64_t line = 0; line < height; ++line) {
          copy_line(from + line * from_stride, &buffer[line * pitch], length * width);
        }
        plain({buffer.data(), pitch / width}, {to, target.stride}, height, length);
      }
    }
  }
}

TransposeKernels table() {
  return {transpose_elements};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::TransposeKernels tenon::cpu::transpose_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
