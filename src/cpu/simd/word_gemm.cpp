// GEMMs of words. As in gemm.cpp, a tile of sums stays in registers, and each step in K
// broadcasts from the rows and loads from the panel.
//
// Without VNNI, x86's byte multiply saturates, so quantised values are widened to int16. Half of
// the multiplies are then saved by Winograd's identity for inner products, which is exact in
// integers:
//
//     (a + y)(b + x) = ax + by + ab + xy
//
// Here a and b are a row's elements from the two halves of K, and x and y a column's. The
// sums of ab and of xy are found while the operands are packed, and are taken off at the end.

#include <algorithm>

#include "base/numeric/half.h"
#include "cpu/simd/targets.h"
#include "cpu/simd/word_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/word_gemm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;

/// Each step of a method takes one word from each of its `parts` of K.
struct CrossedHalves {
  static constexpr int parts = 2;
  static constexpr int tile_rows = 4;

  static HWY_INLINE Words add(Words sums, const Words (&row)[2], const Words (&column)[2]) {
    return sums + multiply_halves(add_halves(row[0], column[1]), add_halves(row[1], column[0]));
  }
};

#ifdef TENON_BYTE_PRODUCTS
struct Bytes {
  static constexpr int parts = 1;
  static constexpr int tile_rows = 6;

  static HWY_INLINE Words add(Words sums, const Words (&row)[1], const Words (&column)[1]) {
    return add_byte_products(sums, row[0], column[0]);
  }
};
#endif

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
struct Halves {
  static constexpr int parts = 1;
  static constexpr int tile_rows = 6;

  static HWY_INLINE Words add(Words sums, const Words (&row)[1], const Words (&column)[1]) {
    return add_half_products(sums, row[0], column[0]);
  }
};
#endif

#if HWY_TARGET == HWY_AVX3
struct Bfloat16 {
  static constexpr int parts = 1;
  static constexpr int tile_rows = 6;

  static HWY_INLINE Words add(Words sums, const Words (&row)[1], const Words (&column)[1]) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(row[0].raw), "v"(column[0].raw));
    return sums;
  }
};
#endif

template <typename Method, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const WordGemmTile& gemm, int64_t first_row, Prefetcher& prefetcher) {
  constexpr int parts = Method::parts;
  const int64_t steps = gemm.words / parts;
  const int64_t stride = gemm.rows.stride;
  const int32_t* rows = gemm.rows.data + first_row * stride;
  const int32_t* panel = gemm.panel;
  Words sums[Rows * Vectors];
#pragma GCC unroll 24
  for (Words& sum : sums) {
    sum = splat_word(0);
  }
  for (const int32_t* end = rows + steps; rows < end; ++rows, panel += Vectors * lanes) {
    Words columns[Vectors][parts];
#pragma GCC unroll 8
    for (int i = 0; i < Vectors * parts; ++i) {
      columns[i / parts][i % parts] =
          load_words(panel + (i % parts * steps * Vectors + i / parts) * lanes);
    }
    prefetcher.advance();
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      Words row[parts];
#pragma GCC unroll 2
      for (int part = 0; part < parts; ++part) {
        row[part] = splat_word(rows[r * stride + part * steps]);
      }
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        sums[r * Vectors + v] = Method::add(sums[r * Vectors + v], row, columns[v]);
      }
    }
  }
  const Block<int32_t> results = gemm.sums;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    hn::StoreU(sums[i], WordTag(),
               results.data + (first_row + i / Vectors) * results.stride + i % Vectors * lanes);
  }
}

template <typename Method, int Vectors = panel_vectors>
HWY_NOINLINE void multiply(const WordGemmTile& gemm) {
  if constexpr (Vectors > 1) {
    if (gemm.columns < Vectors * lanes) {
      return multiply<Method, Vectors - 1>(gemm);
    }
  }
  // The next panel follows this one in memory.
  constexpr int64_t step_bytes = Method::parts * Vectors * lanes * sizeof(int32_t);
  const int64_t tiles = ceil_div(gemm.row_count, Method::tile_rows);
  Prefetcher prefetcher{reinterpret_cast<const char*>(gemm.panel + gemm.words * gemm.columns),
                        ceil_div(step_bytes, tiles)};
  int64_t row = 0;
  for (; row + Method::tile_rows - 1 <= gemm.row_count; row += Method::tile_rows) {
    multiply_tile<Method, Method::tile_rows, Vectors>(gemm, row, prefetcher);
  }
  for (; row + 1 < gemm.row_count; row += 2) {
    multiply_tile<Method, 2, Vectors>(gemm, row, prefetcher);
  }
  if (row < gemm.row_count) {
    multiply_tile<Method, 1, Vectors>(gemm, row, prefetcher);
  }
}

/// Joins a row's segments, with the quantised values flipped. It can return the sum of the bytes
/// with `to_unsigned` flipped instead.
template <bool Sums>
HWY_INLINE std::uint32_t gather_quants(const QuantizedRows& row, const std::uint8_t* start,
                                       std::uint8_t* target, std::uint8_t to_unsigned) {
  const ByteTag bytes;
  const auto flips = hn::Set(bytes, row.flip);
  auto sums = hn::SumsOf8(hn::Zero(bytes));
  std::uint32_t sum = 0;
  for (const Segment segment : row.segments) {
    const std::uint8_t* quants = start + segment.offset;
    int64_t k = 0;
    for (; k + byte_lanes <= segment.length; k += byte_lanes) {
      const auto given = hn::LoadU(bytes, quants + k);
      hn::StoreU(hn::Xor(given, flips), bytes, target + k);
      if constexpr (Sums) {
        sums += hn::SumsOf8(hn::Xor(given, hn::Set(bytes, to_unsigned)));
      }
    }
#if HWY_MEM_OPS_MIGHT_FAULT
    if (!Sums && k < segment.length && row.flip == 0) {
      std::memcpy(target + k, quants + k, segment.length - k);
      k = segment.length;
    }
    for (; k < segment.length; ++k) {
      target[k] = quants[k] ^ row.flip;
      sum += quants[k] ^ to_unsigned;
    }
#else
    if (k < segment.length) {
      const auto rest = hn::FirstN(bytes, segment.length - k);
      const auto given = hn::MaskedLoad(rest, bytes, quants + k);
      hn::BlendedStore(hn::Xor(given, flips), rest, bytes, target + k);
      if constexpr (Sums) {
        sums += hn::SumsOf8(hn::IfThenElseZero(rest, hn::Xor(given, hn::Set(bytes, to_unsigned))));
      }
    }
#endif
    target += segment.length;
  }
  const hn::DFromV<decltype(sums)> wide;
  return sum + static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(wide, sums)));
}

using Half [[gnu::may_alias]] = std::int16_t;

/// In pieces of a fixed size, the last of which may overlap the one before.
template <int64_t Piece>
HWY_INLINE void widen_quants(const std::uint8_t* quants, int64_t length, std::uint8_t flip,
                             int zero, Half* values) {
  if constexpr (Piece > 1) {
    if (length < Piece) {
      return widen_quants<Piece / 2>(quants, length, flip, zero, values);
    }
  }
  const hn::CappedTag<std::int16_t, Piece> halves;
  const hn::Rebind<std::uint8_t, decltype(halves)> bytes;
  for (int64_t next = 0; next < length; next += Piece) {
    const int64_t k = std::min(next, length - Piece);
    const auto given = hn::Xor(hn::LoadU(bytes, quants + k), hn::Set(bytes, flip));
    const auto wide =
        hn::PromoteTo(halves, given) - hn::Set(halves, static_cast<std::int16_t>(zero));
    // Through bytes, which may alias the words that they are read as.
    std::memcpy(values + k, &wide.raw, Piece * sizeof(Half));
  }
}

/// The sums come in a second pass, since a load must wait for the stores that it straddles.
HWY_FLATTEN void pack_int16(const QuantizedRows& given, Block<int32_t> packed, int64_t words,
                            RowTerms* terms) {
  const QuantizedRows rows = given;
  for (int64_t row = 0; row < rows.rows; ++row) {
    // A row has at most two words of padding.
    std::fill_n(packed.data + row * packed.stride + words - 2, 2, 0);
    Half* next = reinterpret_cast<Half*>(packed.data + row * packed.stride);
    for (const auto [offset, length] : rows.segments) {
      widen_quants<hn::MaxLanes(hn::ScalableTag<std::int16_t>())>(
          rows.quants.data + row * rows.quants.stride + offset, length, rows.flip, rows.zero, next);
      next += length;
    }
  }
  for (int64_t row = 0; row < rows.rows; ++row) {
    const Half* values = reinterpret_cast<const Half*>(packed.data + row * packed.stride);
    std::uint32_t sum = 0;
    for (int64_t k = 0; k < (rows.wants_sum ? rows.count : 0); ++k) {
      sum += values[k];
    }
    terms[row] = {crossed_sum(packed.data + row * packed.stride, words), static_cast<int32_t>(sum)};
  }
}

[[maybe_unused]] void pack_bytes(const QuantizedRows& given, Block<int32_t> packed,
                                 int64_t /*words*/, RowTerms* terms) {
  // A copy need not be read again after each store.
  const QuantizedRows rows = given;
  for (int64_t row = 0; row < rows.rows; ++row) {
    auto* values = reinterpret_cast<std::uint8_t*>(packed.data + row * packed.stride);
    const std::uint8_t* start = rows.quants.data + row * rows.quants.stride;
    if (rows.wants_sum) {
      constexpr std::uint8_t shift = takes_signed_bytes ? 128 : 0;
      const std::uint32_t sum = gather_quants<true>(rows, start, values, rows.flip ^ shift);
      terms[row] = {0, static_cast<int32_t>(sum - (rows.zero + shift) * rows.count)};
    } else {
      gather_quants<false>(rows, start, values, 0);
    }
  }
}

[[maybe_unused]] void pack_bfloat16(const float* row, int64_t count, int32_t* packed,
                                    int64_t words) {
  using Bits [[gnu::may_alias]] = std::uint16_t;
  Bits* __restrict values = reinterpret_cast<Bits*>(packed);
  for (int64_t k = 0; k < count; ++k) {
    values[k] = to_bfloat16(row[k]);
  }
  for (int64_t k = count; k < 2 * words; ++k) {
    values[k] = 0;
  }
}

template <typename Method>
WordFormat format_of(int64_t per_word, double products_per_lane) {
  return {per_word,          Method::parts,
          Method::tile_rows, products_per_lane * lanes,
          multiply<Method>,  (lanes == 16 ? 100 : 50) * 1024};
}

WordKernels table([[maybe_unused]] Isa isa) {
  const WordFormat crossed = format_of<CrossedHalves>(2, 3);
  WordKernels kernels{crossed, pack_int16, crossed, {}, nullptr};
#ifdef TENON_BYTE_PRODUCTS
  if (has_byte_products(isa)) {
    kernels.quants = format_of<Bytes>(4, 6);
    kernels.quants.has_signed_rows = takes_signed_bytes;
    kernels.pack_quants = pack_bytes;
    kernels.int16 = {};
  }
#endif
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if (has_vnni(isa) && isa != Isa::amx) {
    kernels.int16 = format_of<Halves>(2, 3);
  }
#endif
#if HWY_TARGET == HWY_AVX3
  if (isa == Isa::amx) {
    kernels.quants = amx_bytes();
  }
  if (isa >= Isa::avx512_bf16) {
    kernels.bfloat16 = isa == Isa::amx ? amx_bfloat16() : format_of<Bfloat16>(2, 3);
    kernels.pack_bfloat16 = pack_bfloat16;
  }
#endif
  return kernels;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::WordKernels tenon::cpu::word_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)(isa);
}
#endif
