#pragma once

// AMX's instructions. A tile register holds 16 rows of 16 words. They are assembly, so that no
// compiler flag is needed.

#include <array>
#include <cstdint>

#ifdef __x86_64__

namespace tenon::cpu::amx {

inline constexpr std::int64_t side = 16;

/// The tile registers may be used while this lives.
class TilesInUse {
 public:
  TilesInUse() {
    static constexpr Shapes shapes;
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  /// Tiles in use would be saved at every switch of threads.
  ~TilesInUse() { asm volatile("tilerelease"); }
  TilesInUse(const TilesInUse&) = delete;
  TilesInUse& operator=(const TilesInUse&) = delete;

 private:
  /// As LDTILECFG reads it.
  struct alignas(64) Shapes {
    std::uint8_t palette = 1;
    std::array<std::uint8_t, 15> reserved{};
    std::array<std::uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
    std::array<std::uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
  };
};

/// Up to 32 by 32 sums, in registers 0 to 3. Registers 4 and 5 take 16 rows each of the left
/// operand, and 6 and 7 take 16 columns each of the right. Strides count words.
template <bool IsBfloat16, bool IsTall, bool IsWide>
struct Square {
  [[gnu::always_inline]] static void clear_sums() {
    asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  }

  [[gnu::always_inline]] static void load_sums(const std::int32_t* sums, std::int64_t stride) {
    load<0>(sums, stride);
    load<1, IsWide>(sums + side, stride);
    load<2, IsTall>(sums + side * stride, stride);
    load<3, (IsTall && IsWide)>(sums + side * stride + side, stride);
  }

  [[gnu::always_inline]] static void store_sums(std::int32_t* sums, std::int64_t stride) {
    store<0>(sums, stride);
    store<1, IsWide>(sums + side, stride);
    store<2, IsTall>(sums + side * stride, stride);
    store<3, (IsTall && IsWide)>(sums + side * stride + side, stride);
  }

  /// The rows are streamed, so that they do not push the columns out of the L1 cache.
  [[gnu::always_inline]] static void load_rows(const std::int32_t* upper, const std::int32_t* lower,
                                               std::int64_t stride) {
    load<4, true, true>(upper, stride);
    load<5, IsTall, true>(lower, stride);
  }

  [[gnu::always_inline]] static void load_columns(const std::int32_t* left,
                                                  const std::int32_t* right, std::int64_t stride) {
    load<6>(left, stride);
    load<7, IsWide>(right, stride);
  }

  /// Tile registers are not renamed, so a load waits for the products that read its register. This
  /// order frees the first tile of rows early, and the other the first tile of columns.
  [[gnu::always_inline]] static void add_by_rows() {
    add<0, 4, 6>();
    add<1, 4, 7, IsWide>();
    add<2, 5, 6, IsTall>();
    add<3, 5, 7, (IsTall && IsWide)>();
  }

  [[gnu::always_inline]] static void add_by_columns() {
    add<0, 4, 6>();
    add<2, 5, 6, IsTall>();
    add<1, 4, 7, IsWide>();
    add<3, 5, 7, (IsTall && IsWide)>();
  }

 private:
  template <int Tile, bool IsUsed = true, bool Streams = false>
  [[gnu::always_inline]] static void load(const std::int32_t* words, std::int64_t stride) {
    if constexpr (IsUsed && Streams) {
      asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2"
                   :
                   : "r"(words), "r"(stride), "i"(Tile)
                   : "memory");
    } else if constexpr (IsUsed) {
      asm volatile("tileloadd (%0,%1,4), %%tmm%c2"
                   :
                   : "r"(words), "r"(stride), "i"(Tile)
                   : "memory");
    }
  }

  template <int Tile, bool IsUsed = true>
  [[gnu::always_inline]] static void store(std::int32_t* words, std::int64_t stride) {
    if constexpr (IsUsed) {
      asm volatile("tilestored %%tmm%c2, (%0,%1,4)"
                   :
                   : "r"(words), "r"(stride), "i"(Tile)
                   : "memory");
    }
  }

  template <int Sums, int Rows, int Columns, bool IsUsed = true>
  [[gnu::always_inline]] static void add() {
    if constexpr (IsUsed && IsBfloat16) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Columns));
    } else if constexpr (IsUsed) {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Columns));
    }
  }
};

/// Calls work(square) with the Square for this many remaining rows and columns.
template <bool IsBfloat16, typename Work>
[[gnu::always_inline]] inline void with_square(std::int64_t rows, std::int64_t columns, Work work) {
  if (rows > side && columns > side) {
    work(Square<IsBfloat16, true, true>());
  } else if (rows > side) {
    work(Square<IsBfloat16, true, false>());
  } else if (columns > side) {
    work(Square<IsBfloat16, false, true>());
  } else {
    work(Square<IsBfloat16, false, false>());
  }
}

/// Draws the weights that come next into the L2 cache, a few lines at each step of a product.
class Lookahead {
 public:
  Lookahead(const void* start, std::int64_t words, std::int64_t steps)
      : next_(static_cast<const std::int32_t*>(start)),
        lines_(steps == 0 ? 0 : (words / side + steps - 1) / steps) {}

  [[gnu::always_inline]] void advance() {
    for (std::int64_t line = 0; line < lines_; ++line, next_ += side) {
      __builtin_prefetch(next_, 0, 2);
    }
  }

 private:
  const std::int32_t* next_;
  std::int64_t lines_;
};

}  // namespace tenon::cpu::amx

#endif
