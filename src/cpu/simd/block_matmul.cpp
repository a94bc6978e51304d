// GEMMs with weights of a few bits. Within a block the quantised values are multiplied as they
// are; the zero and the scale come in once, at its end: (sum - zero * the sum of the row's block) *
// scale.

#include <bit>

#include "cpu/simd/block_kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/block_matmul.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;

/// A single row is as fast as memory, so it asks for the weights this many words ahead.
constexpr int64_t lookahead_words = 1024;

template <int Vectors>
HWY_INLINE void look_ahead(const void* address, int64_t words) {
#pragma GCC unroll 4
  for (int64_t word = 0; word < Vectors * lanes; word += line_floats) {
    __builtin_prefetch(static_cast<const int32_t*>(address) + words + word);
  }
}

HWY_INLINE Vector zero_at(const BlockPanel& panel, int64_t offset) {
  return panel.zeros == nullptr ? splat(panel.format.middle_quant()) : load(panel.zeros + offset);
}

HWY_NOINLINE void store_sums(const BlockPanel& panel, const BlockOutput& to, int64_t row,
                             int64_t column, Vector sums) {
  const int64_t count = to.twin != 0 ? lanes : to.columns - column;
  const int64_t offset = row * to.output.stride + column;
  if (to.bias != nullptr) {
    sums += load(to.bias + column, count);
  }
  if (to.residual != nullptr) {
    sums += load(to.residual + offset, count);
  }
  const Epilogue& epilogue = panel.format.epilogue;
  store(clamp(sums, splat(epilogue.low), splat(epilogue.high)), to.output.data + offset, count);
}

template <int Bits>
HWY_INLINE void unpack(const BlockPanel& panel, int64_t first, int64_t count, float* floats) {
  constexpr int per_word = 32 / Bits;
  const int64_t width = panel.width;
  const int block_shift = std::countr_zero(static_cast<std::uint64_t>(panel.format.block_size));
  const int64_t panel_words = panel.format.k_size / per_word * width;
  const int64_t panel_blocks = (panel.format.k_size >> block_shift) * width;
  for (int64_t k = first; k < first + count; k += per_word, floats += per_word * width) {
    for (int64_t column = 0; column < width; column += lanes) {
      const int64_t block_offset = (k >> block_shift) * width + column;
      const Vector zero = zero_at(panel, block_offset);
      const Vector scale = load(panel.scales + block_offset);
      const int32_t* words = panel.words + k / per_word * width + column;
      // The same rows of the next panel, which follows in memory.
      __builtin_prefetch(words + panel_words);
      __builtin_prefetch(panel.scales + block_offset + panel_blocks);
      Words quants = load_words(words);
#pragma GCC unroll 8
      for (int i = 0; i < per_word; ++i) {
        const Vector quant = to_floats(hn::And(quants, splat_word((1 << Bits) - 1)));
        store((quant - zero) * scale, floats + i * width + column);
        quants = hn::ShiftRight<Bits>(quants);
      }
    }
  }
}

void unpack_blocks(const BlockPanel& panel, int64_t first, int64_t count, float* floats) {
  return panel.format.bits == 4 ? unpack<4>(panel, first, count, floats)
                                : unpack<8>(panel, first, count, floats);
}

/// A quantised value is masked where it lies in its half of the word, with no shift. Each place has
/// a sum of its own, which is scaled down at the end of the block.
template <int Bits, int Vectors>
HWY_NOINLINE void multiply_row(const BlockPanel& panel, const float* row, const float* block_sums,
                               int64_t column, const BlockOutput& to) {
  constexpr int places = 16 / Bits;
  const int64_t width = panel.width;
  const int64_t block_words = panel.format.block_size / (2 * places);
  const int64_t blocks = ceil_div(panel.format.k_size, panel.format.block_size);
  const int32_t* words = panel.words + column;
  Vector totals[Vectors] = {};
  clear(totals);
  for (int64_t block = 0; block < blocks; ++block) {
    Vector sums[Vectors][places] = {};
    clear(sums);
    for (int64_t word = 0; word < block_words; ++word, words += width, row += 2 * places) {
      look_ahead<Vectors>(words, lookahead_words);
#pragma GCC unroll 32
      for (int i = 0; i < 2 * places * Vectors; ++i) {
        const int quant = i / Vectors;
        const Words whole = load_words(words + i % Vectors * lanes);
        const Words half = quant < places ? whole : hn::ShiftRight<16>(whole);
        const Words mask = splat_word(((1 << Bits) - 1) << (quant % places * Bits));
        Vector& sum = sums[i % Vectors][quant % places];
        sum = hn::MulAdd(to_floats(hn::And(half, mask)), splat(row[quant]), sum);
      }
    }
    const int64_t offset = block * width + column;
    look_ahead<Vectors>(panel.scales + offset, lookahead_words / 4);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      Vector sum = sums[v][places - 1];
#pragma GCC unroll 4
      for (int place = places - 2; place >= 0; --place) {
        sum = hn::MulAdd(sum, splat(1.0F / (1 << Bits)), sums[v][place]);
      }
      sum = hn::NegMulAdd(zero_at(panel, offset + v * lanes), splat(block_sums[block]), sum);
      totals[v] = hn::MulAdd(sum, load(panel.scales + offset + v * lanes), totals[v]);
    }
  }
  for (int v = 0; v < Vectors; ++v) {
    store_sums(panel, to, 0, column + v * lanes, totals[v]);
  }
}

void multiply_row_by_blocks(const BlockPanel& panel, const float* row, const float* block_sums,
                            const BlockOutput& to) {
  const bool has_nibbles = panel.format.bits == 4;
  if (panel.width == panel_vectors * lanes) {
    (has_nibbles ? multiply_row<4, panel_vectors>
                 : multiply_row<8, panel_vectors>)(panel, row, block_sums, 0, to);
    return;
  }
  for (int64_t column = 0; column < panel.width; column += lanes) {
    (has_nibbles ? multiply_row<4, 1> : multiply_row<8, 1>)(panel, row, block_sums, column, to);
  }
}

#if defined(TENON_X86) || defined(TENON_BYTE_PRODUCTS)

HWY_FLATTEN void quantize_chunks(const BlockMatMul& format, const float* row, Chunk* chunks) {
  const int64_t length = std::min(format.block_size, Chunk::longest);
  const bool parts_even_and_odd = format.bits == 4;
  for (const float* end = row + round_up(format.k_size, format.block_size); row < end;
       row += length, ++chunks) {
    // As integers, magnitudes keep their order and NaN is the largest, so it reaches the scale.
    Words largest = splat_word(0);
    for (int64_t k = 0; k < length; k += lanes) {
      largest = hn::Max(largest, hn::BitCast(WordTag(), hn::Abs(load(row + k))));
    }
    const Vector scale = hn::BitCast(Tag(), hn::MaxOfLanes(WordTag(), largest)) / splat(127);
    // The reciprocal of a subnormal scale would be infinite.
    const Vector factor = hn::IfThenZeroElse(hn::Lt(scale, splat(0x1p-126F)), splat(1) / scale);
    auto* quants = reinterpret_cast<std::int8_t*>(chunks->quants.data());
    Words sum = splat_word(0);
    for (int64_t k = 0; k < length; k += lanes) {
      const hn::Rebind<std::int8_t, Tag> bytes;
      const Words rounded = round_small_to_words(load(row + k) * factor);
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, quants + k);
      sum += rounded;
    }
    for (int64_t k = 0; parts_even_and_odd && k < length; k += 16) {
      const hn::FixedTag<std::int8_t, 16> bytes;
      alignas(16) static constexpr std::int8_t order[] = {0, 2,  4,  6,  1, 3,  5,  7,
                                                          8, 10, 12, 14, 9, 11, 13, 15};
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(bytes, quants + k), hn::Load(bytes, order)), bytes,
                 quants + k);
    }
    chunks->scale = hn::GetLane(scale);
    chunks->sum = hn::GetLane(to_floats(hn::SumOfLanes(WordTag(), sum)));
  }
}

/// Without byte products, a chunk's sums fit int16: 16 products of at most 15 * 127 in each half of
/// a word.
template <bool HasByteProducts>
HWY_INLINE Words add_products(Words sums, Words weights, Words quants) {
#ifdef TENON_X86
  if constexpr (!HasByteProducts) {
    return in_register(add_halves(sums, multiply_bytes(weights, quants)));
  }
#endif
  return add_byte_products(sums, weights, quants);
}

/// What is taken from weights of this many bits, and from their zeros, to make them signed bytes.
template <int Bits>
constexpr int weight_shift = takes_signed_bytes && Bits == 8 ? 128 : 0;

/// Where vector `v` of a tile lies, if each column takes `height` values. Past the width of a
/// panel, the vectors go on in its twin.
HWY_INLINE int64_t vector_offset(int v, int64_t twin, int64_t height) {
  return v / panel_vectors * twin * height + v % panel_vectors * lanes;
}

template <int Bits, bool HasByteProducts, int Rows, int Vectors>
HWY_INLINE void add_word(const int32_t* words, int64_t twin_words, Block<const Chunk> rows,
                         int64_t word, Words (&sums)[Rows * Vectors]) {
  constexpr int planes = 8 / Bits;
#pragma GCC unroll 2
  for (int plane = 0; plane < planes; ++plane) {
    Words weights[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const Words whole = load_words(words + vector_offset(v, twin_words, 1));
      const Words shifted = plane == 0 ? whole : hn::ShiftRight<4>(whole);
      weights[v] = Bits == 8 ? whole : hn::And(shifted, splat_word(0x0f0f'0f0f));
      if constexpr (weight_shift<Bits> != 0) {
        weights[v] = hn::Xor(whole, splat_word(~0x7f7f'7f7f));
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const Words quants = splat_word(rows.data[r * rows.stride].quants[word * planes + plane]);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        sums[r * Vectors + v] =
            add_products<HasByteProducts>(sums[r * Vectors + v], weights[v], quants);
      }
    }
  }
}

template <int Bits, bool HasByteProducts, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const BlockPanel& given_panel, Block<const Chunk> rows,
                                int64_t first_row, int64_t column, const BlockOutput& to) {
  const BlockPanel panel = given_panel;
  const int64_t chunk_words = std::min(panel.format.block_size, Chunk::longest) * Bits / 32;
  const int block_shift = std::countr_zero(
      static_cast<std::uint64_t>(ceil_div(panel.format.block_size, Chunk::longest)));
  const int64_t blocks = rows.stride >> block_shift;
  const int64_t twin_words = to.twin * rows.stride * chunk_words;
  const int32_t* words = panel.words + column;
  rows.data += first_row * rows.stride;
  Vector totals[Rows * Vectors] = {};
  clear(totals);
  for (int64_t chunk = 0; chunk < rows.stride; ++chunk, ++rows.data) {
    Words sums[Rows * Vectors] = {};
    clear(sums);
    for (int64_t word = 0; word < chunk_words; ++word, words += panel.width) {
      look_ahead<std::min(Vectors, panel_vectors)>(words, lookahead_words);
      if constexpr (Vectors > panel_vectors) {
        look_ahead<panel_vectors>(words + twin_words, lookahead_words);
      }
      add_word<Bits, HasByteProducts, Rows, Vectors>(words, twin_words, rows, word, sums);
    }
    const int64_t offset = (chunk >> block_shift) * panel.width + column;
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const int64_t place = offset + vector_offset(v, to.twin, blocks);
      __builtin_prefetch(panel.scales + place + lookahead_words / 4);
      Vector zero = zero_at(panel, place);
      if constexpr (weight_shift<Bits> != 0) {
        zero -= splat(weight_shift<Bits>);
      }
      const Vector scale = load(panel.scales + place);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        const Chunk& left = rows.data[r * rows.stride];
        const int i = r * Vectors + v;
        const Words whole =
            HasByteProducts ? sums[i] : multiply_halves(sums[i], splat_word(0x1'0001));
        const Vector sum = hn::NegMulAdd(zero, splat(left.sum), to_floats(whole));
        totals[i] = hn::MulAdd(sum, scale * splat(left.scale), totals[i]);
      }
    }
  }
  for (int i = 0; i < Rows * Vectors; ++i) {
    store_sums(panel, to, first_row + i / Vectors, column + vector_offset(i % Vectors, to.twin, 1),
               totals[i]);
  }
}

template <int Bits, bool HasByteProducts>
void multiply_chunks(const BlockPanel& panel, Block<const Chunk> rows, const BlockOutput& to) {
  constexpr int tile_rows = 4;
  if (to.twin != 0) {
    return multiply_tile<Bits, HasByteProducts, 1, 2 * panel_vectors>(panel, rows, 0, 0, to);
  }
  const bool is_whole = panel.width == panel_vectors * lanes;
  int64_t row = 0;
  for (; is_whole && row + tile_rows <= to.rows; row += tile_rows) {
    multiply_tile<Bits, HasByteProducts, tile_rows, panel_vectors>(panel, rows, row, 0, to);
  }
  for (; is_whole && row < to.rows; ++row) {
    multiply_tile<Bits, HasByteProducts, 1, panel_vectors>(panel, rows, row, 0, to);
  }
  for (; row < to.rows; ++row) {
    for (int64_t column = 0; column < panel.width; column += lanes) {
      multiply_tile<Bits, HasByteProducts, 1, 1>(panel, rows, row, column, to);
    }
  }
}

#endif

BlockKernels table([[maybe_unused]] Isa isa) {
  BlockKernels kernels{unpack_blocks, multiply_row_by_blocks, nullptr, {}};
#ifdef TENON_X86
  kernels.quantize_chunks = quantize_chunks;
  kernels.multiply_chunks = {multiply_chunks<4, false>, nullptr};
#endif
#ifdef TENON_BYTE_PRODUCTS
  if (has_byte_products(isa)) {
    kernels.quantize_chunks = quantize_chunks;
    kernels.multiply_chunks = {multiply_chunks<4, true>, multiply_chunks<8, true>};
  }
#endif
  return kernels;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::BlockKernels tenon::cpu::block_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)(isa);
}
#endif
