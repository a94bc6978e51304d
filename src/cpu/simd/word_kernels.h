#pragma once

// The kernels for GEMMs of narrow numbers: 8-bit values, and bfloat16. Neighbours in K share
// a 32-bit word, and the weights are a matrix of such words in the panels of packing.h.

#include <array>
#include <span>

#include "base/os/processor.h"
#include "cpu/device/block.h"
#include "cpu/simd/conversion_kernels.h"
#include "primitives/quantized_gemm.h"

namespace tenon::cpu {

/// sums = rows x panel. The sums are int32, or the bits of floats.
struct WordGemmTile {
  Block<const std::int32_t> rows;
  /// Both blocks have room for a multiple of WordFormat::row_multiple rows.
  int64_t row_count;
  int64_t words;
  const std::int32_t* panel;
  /// A multiple of a vector's lanes.
  int64_t columns;
  Block<std::int32_t> sums;
};

/// One way to pack numbers into words, and its GEMM.
struct WordFormat {
  /// 4 for bytes, and 2 for int16 or bfloat16.
  int64_t per_word = 0;
  int64_t word_multiple = 1;
  int64_t row_multiple = 1;
  /// Roughly, for sharing work out.
  double products_per_cycle = 0;
  /// Null if the CPU has no instructions for this format.
  void (*multiply)(const WordGemmTile&) = nullptr;
  /// A block of packed rows. It leaves most of the L2 cache to the rest, on any CPU that has these
  /// instructions.
  int64_t block_words = 0;
  /// Arm multiplies bytes of one kind, so the rows' quantised values are made signed like the
  /// weights.
  bool has_signed_rows = false;

  /// Whether its sums have excesses; see word_gemm.cpp.
  bool is_crossed() const { return word_multiple == 2; }
  /// Turns quantised values into the kind of byte that it takes.
  std::uint8_t flip_for(const Quantization& quants) const {
    return flip_of(quants) ^ (has_signed_rows ? 0x80 : 0);
  }
  /// Their zero point after that.
  int zero_for(const Quantization& quants) const {
    return quants.zero + flip_of(quants) - (has_signed_rows ? 128 : 0);
  }
  int64_t words_for(int64_t k_size) const {
    return round_up(ceil_div(k_size, per_word), word_multiple);
  }
};

/// Evenly spaced rows of quantised values, on their way into words.
struct QuantizedRows {
  Block<const std::uint8_t> quants;
  int64_t rows;
  /// A row is the concatenation of the segments, and has `count` quantised values.
  std::span<const Segment> segments;
  int64_t count;
  /// Turns the quantised values into the kind that the format takes, of which `zero` is the zero
  /// point.
  std::uint8_t flip;
  int zero;
  bool wants_sum;
};

/// What must be taken from the sums of one packed row.
struct RowTerms {
  /// What the GEMM adds to each sum by its own method.
  std::int32_t excess;
  /// Of the quantised values less their zero point. It goes with the weights' zero points.
  std::int32_t sum;
};

/// What the zero points take from a block of sums. Each pointer may be null.
struct SumTerms {
  /// One for each row. It is null if the weights' zero points are already in the sums.
  const RowTerms* rows = nullptr;
  /// One for each column, whose sums lose `factor` times it.
  const std::int32_t* columns = nullptr;
  int factor = 0;
};

/// The end of a QuantizedGemm, for a block of sums.
struct SumsToFinish {
  enum class Kind : std::uint8_t { integers, floats };

  Kind kind;
  Block<const std::int32_t> sums;
  int64_t rows;
  int64_t columns;
  SumTerms terms;
  /// Each is null, or has one value for each column.
  const std::int32_t* sum_bias;
  const std::int32_t* weight_zeros;
  const float* scales;
  const float* bias;
  /// Its data may be null.
  Block<const void> residual;
  Block<void> output;
  ElementType output_type;
};

/// 4x4 or 6x6 pixels of quantised values, on their way to a packed row of int16 for each position
/// of a Winograd tile.
struct QuantizedTile {
  /// Of the output tile: 2 or 4.
  int64_t side;
  const std::uint8_t* const* pixels;
  /// A multiple of 32.
  int64_t channels;
  /// As in QuantizedRows.
  std::uint8_t flip;
  int zero;
  Block<std::int32_t> packed;
  /// One for each position; see RowTerms. It is null if the GEMM has none.
  std::int32_t* excesses;
};

/// The sums of such a tile, with a row for each position, on their way to pixels.
struct SumTile {
  int64_t side;
  Block<const std::int32_t> sums;
  /// A multiple of 16.
  int64_t columns;
  /// Null if the GEMM has none.
  const std::int32_t* row_excesses;
  Block<const std::int32_t> column_excesses;
  /// The top row. Each other lies `lower_row` after the one before.
  Block<std::int32_t> pixels;
  int64_t lower_row;
};

/// Neighbouring output pixels of a depthwise convolution, for some of its channels.
struct QuantizedStretch {
  /// The sums, and what is woven for them, have room for a multiple of this many pixels.
  static constexpr int tile_pixels = 8;

  /// The input rows under the window that share a word, as many as WordFormat::per_word. One that
  /// is padding points to another.
  struct Lines {
    std::array<const std::uint8_t*, 4> rows;
    /// The bits of a word that stand for rows inside the image.
    std::uint32_t kept;
    const std::int32_t* taps;
  };
  /// `run_length` input columns, `column_step` apart. Those from `inside` up to `outside` lie in
  /// the image, and start at its column `first`.
  struct Columns {
    int64_t inside;
    int64_t outside;
    int64_t first;
  };

  std::span<const Lines> lines{};
  std::span<const Columns> runs;
  int64_t run_length;
  int64_t column_step;
  /// Pixel x meets tap t at place x * pixel_step + t * tap_step of the runs.
  int64_t taps;
  int64_t tap_step;
  int64_t pixel_step;
  int64_t pixels;
  /// Of the image.
  int64_t width;
  int64_t channels;
  int64_t first_channel;
  int64_t channel_count;
  /// As in QuantizedRows.
  std::uint8_t flip;
  int zero;
  /// One for each channel, or null.
  const std::int32_t* weight_zeros;
  /// Scratch: four vectors for each column of each run of each of `lines`.
  std::int32_t* woven;
  Block<std::int32_t> sums;
};

struct QuantizedDepthwiseKernels {
  void (*convolve_quants)(const QuantizedStretch&);
};

struct QuantizedWinogradKernels {
  void (*transform_quants)(const QuantizedTile&);
  void (*transform_sums)(const SumTile&);
};

struct WordKernels {
  WordFormat quants;
  /// Into rows of `words` words. In int16 it subtracts the zero point and pads with zeros. In bytes
  /// it does neither, since the weights' padding is zero, and gives terms only if sums are wanted.
  void (*pack_quants)(const QuantizedRows&, Block<std::int32_t> packed, int64_t words,
                      RowTerms* terms);
  /// For Winograd's algorithm. There is none where products of bytes are over twice as quick.
  WordFormat int16;
  WordFormat bfloat16;
  void (*pack_bfloat16)(const float* row, int64_t count, std::int32_t* packed, int64_t words);
};

/// The least and the largest of some values. Both are NaN if any is.
using Extremes = std::array<float, 2>;

struct FinishKernels {
  /// It leaves out the epilogue's function.
  void (*finish_sums)(const QuantizedGemm&, const SumsToFinish&);
  Extremes (*find_extremes)(Block<const float> values, int64_t rows, int64_t columns);
};

WordKernels word_kernels(Isa isa);
QuantizedDepthwiseKernels quantized_depthwise_kernels(Isa isa);
QuantizedWinogradKernels quantized_winograd_kernels(Isa isa);
FinishKernels finish_kernels(Isa isa);

/// The GEMMs on AMX tiles, for unsigned times signed bytes and for bfloat16.
WordFormat amx_bytes();
WordFormat amx_bfloat16();

}  // namespace tenon::cpu
