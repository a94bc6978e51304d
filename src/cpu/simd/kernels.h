#pragma once

// The SIMD kernels, as a table with one copy for each instruction set. They work on one
// thread; the steps in this folder cut the work up and call them.

#include <array>
#include <limits>
#include <span>

#include "base/os/processor.h"
#include "cpu/simd/attention_kernels.h"
#include "cpu/simd/block_kernels.h"
#include "cpu/simd/conversion_kernels.h"
#include "cpu/simd/sort_kernels.h"
#include "cpu/simd/training_kernels.h"
#include "cpu/simd/typed_kernels.h"
#include "cpu/simd/word_kernels.h"
#include "primitives/primitive.h"

namespace tenon::cpu {

/// output = clamp(left x panel + bias + addend), for many rows and one panel of columns.
struct PanelGemm {
  /// Each row is the concatenation of the segments, which lets a convolution read an image in
  /// place.
  std::span<const float* const> rows;
  std::span<const Segment> segments;
  /// [K, columns rounded up to whole vectors], aligned.
  const float* panel = nullptr;
  int64_t columns = 0;
  Block<float> output;
  /// Both may be null. The addend has the output's stride, and may be the output.
  const float* bias = nullptr;
  const float* addend = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  /// The panel that comes next. It is drawn into the cache while this one is used.
  std::span<const std::byte> upcoming{};
  /// With SkinnyKernels::reads_half_panels, a whole panel may come in a half type. `panel` is then
  /// `widened`, which the kernel fills.
  struct Halves {
    const void* data = nullptr;
    ElementType type = ElementType::undefined;
    float* widened = nullptr;
  };
  Halves halves{};
};

/// The same for a few neighbouring panels, where it pays to skip the zeros of the left operand.
struct SparseGemm {
  /// The most vectors of columns, and the least.
  static constexpr int vectors = 8;
  static constexpr int least_vectors = 4;

  /// Its segments are chunks: pieces of K of at most 64, whose weights fit the L1 cache together.
  /// Its `panel` is not used.
  PanelGemm gemm;
  /// Where each panel's part of K starts. Only whole panels may be of a half type.
  std::array<const void*, vectors / 2> panels{};
  ElementType type = ElementType::float32;
  /// The next panels lie so far along K from these. They are drawn into the cache.
  int64_t upcoming_k = 0;
  /// [chunks, rows]: a bit for each element that is not zero.
  const std::uint64_t* masks = nullptr;
  /// Scratch of [rows, vectors].
  float* sums = nullptr;
};

/// One tile of a Winograd convolution. `pixels` has a line or a row-major square of addresses; each
/// is that of a pixel's channels.
struct WinogradInput {
  const float* const* pixels;
  int64_t channels;
  /// [position in the tile, channels].
  float* transformed;
};

struct WinogradOutput {
  const float* transformed;
  int64_t channels;
  /// Which pixel of the output and the residual each of the tile's is; -1 if it is outside.
  const int64_t* pixels;
  int64_t pixel_stride;
  float* output;
  const float* bias;
  const float* residual;
  float low;
  float high;
};

/// The inputs of one Winograd tile, for one group of channels, and the windows of its outputs.
struct TileWindows {
  struct Axis {
    /// The tile's pixels that lie in the image, counted from its corner.
    int64_t begin;
    int64_t end;
    int64_t stride;
    /// Window i has the pixels from i up to i + taps.
    int64_t taps;
    int64_t windows;
  };
  /// The first pixel that lies in the image.
  const float* first;
  Axis deep;
  Axis down;
  Axis across;
  int64_t channels;
  /// The tile's peak is its largest |input| * peak scale. A window's mass is the sum of those
  /// products, each held to the cap and then multiplied by its mass weight.
  const float* peak_scales = nullptr;
  const float* mass_weights = nullptr;
  float least_peak = 0;
  float most_peak = 0;
  /// The mass that each window needs, in caps.
  float least_spread = 0;

  static constexpr float cap_over_peak = 1.0F / 16;
};

/// An input row under a depthwise window, and the filters' taps that slide along it.
struct DepthwiseLine {
  const float* pixels;
  /// [taps, channels].
  const float* taps;
  /// The taps of channel c meet channel c ^ partner of the pixels.
  int partner;
};

/// Neighbouring output pixels of a depthwise convolution: clamp(sum + bias + residual).
struct DepthwiseStretch {
  std::span<const DepthwiseLine> lines;
  WindowAxis along;
  int64_t input_width;
  int64_t channels;
  int64_t group_width;
  /// Where in its row it starts, and its length.
  int64_t first;
  int64_t pixels;
  /// From pixel to pixel. Both are `channels` if those do not fill a vector. The residual has the
  /// output's.
  int64_t input_stride;
  int64_t output_stride;
  float* output = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// Some output rows of a Interpolate, for one outer position.
struct InterpolateRows {
  const float* data;
  int64_t inner;
  /// A row for each tap. The weights have the same stride.
  Block<const int64_t> indices;
  const float* weights;
  int64_t taps;
  int64_t rows;
  float* output;
};

/// Some columns of a linear attention's state.
struct StateStrip {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

/// clamp((x + sign * shift) * factor + addend, low, high) * gate, with a rounding after each
/// operation. The sign is 1 or -1.
struct Ramp {
  float factor;
  float addend;
  float low;
  float high;
  float gate = 1;
  float shift = -0.0F;
  float sign = 1;
  /// x is the gate, as in a hard swish.
  bool is_own_gate = false;
  /// Where one is not null, it has a factor, an addend, a gate or a shift for each element.
  std::array<const float*, 4> rows{};
};

struct GemmKernels {
  int64_t lanes;
  int64_t tile_rows;
  int64_t panel_columns;
  void (*multiply_panel)(const PanelGemm&);
};

struct CopyKernels {
  void (*copy_bytes)(const std::byte* source, std::byte* target, int64_t count);
  /// For rows that are too short to be worth a call each.
  void (*copy_rows)(Block<const std::byte> source, Block<std::byte> target, int64_t rows,
                    int64_t bytes);
  /// Fills each row, of 16 bytes or more, with one element of 1, 2, 4 or 8 bytes.
  void (*fill_rows)(int64_t width, Block<const void> source, Block<void> target, int64_t rows,
                    int64_t columns);
  /// output[i] = table[input[i]], for a table of 256 bytes that is aligned to 16.
  void (*look_up_bytes)(const std::uint8_t* table, const std::uint8_t* input, std::uint8_t* output,
                        int64_t count);
};

struct TransposeKernels {
  /// target[column][row] = source[row][column], for elements of 1, 2, 4 or 8 bytes, which need not
  /// be aligned.
  void (*transpose_elements)(int64_t width, Block<const void> source, Block<void> target,
                             int64_t rows, int64_t columns);

  void transpose(Block<const float> source, Block<float> target, int64_t rows,
                 int64_t columns) const {
    transpose_elements(sizeof(float), {source.data, source.stride}, {target.data, target.stride},
                       rows, columns);
  }
};

/// Each is null if the GEMMs are not of floats.
struct SkinnyKernels {
  /// For one row and any number of whole panels, of that type. It gives the same bits as
  /// `multiply_panel`.
  void (*multiply_row)(const PanelGemm&, int64_t panel_stride, ElementType type);
  /// For one column of at most max_kc.
  void (*multiply_column)(const PanelGemm&);
  /// The panels of `multiply_row` and `multiply_panel` may be of a half type.
  bool reads_half_panels;
};

/// Both are null where loads are too slow for them to pay.
struct SparseKernels {
  /// Fills SparseGemm::masks, and returns how many bits it has set.
  int64_t (*find_nonzeros)(std::span<const float* const> rows, std::span<const Segment> chunks,
                           std::uint64_t* masks);
  /// If all the weights are finite, it gives what `multiply_panel` does.
  void (*multiply_sparse)(const SparseGemm&);
};

/// GEMMs of floats on AMX, which takes each float as three bfloat16 parts. Both are null
/// unless they are asked for. K is at most max_kc.
struct SplitKernels {
  /// The K that a tile holds, and the rows that are multiplied together.
  static constexpr int64_t split_step = 32;

  /// Fills split_words(rows, k_size) words.
  void (*split_rows)(std::span<const float* const> rows, std::span<const Segment>,
                     std::int32_t* parts);
  /// Does what `multiply_panel` does, given the parts of the GEMM's rows. `scratch` has
  /// split_scratch(rows, k_size) words.
  void (*multiply_split)(const PanelGemm&, const std::int32_t* parts, std::int32_t* scratch);

  static constexpr int64_t split_words(int64_t rows, int64_t k_size) {
    return round_up(rows, split_step) * round_up(k_size, split_step) * 3 / 2;
  }
  static constexpr int64_t split_scratch(int64_t rows, int64_t k_size) {
    return round_up(rows, split_step) * split_step + split_words(split_step, k_size);
  }
};

struct ImageKernels {
  /// For squares of 16 or 36 positions, and for lines of 8. There must be at least a vector of
  /// channels.
  void (*winograd_input)(int64_t positions, const WinogradInput&);
  void (*winograd_output)(int64_t positions, const WinogradOutput&);
  bool (*tile_qualifies)(const TileWindows&);
  void (*interpolate_rows)(const InterpolateRows&);
};

struct DepthwiseKernels {
  void (*convolve_depthwise)(const DepthwiseStretch&);
};

struct RowKernels {
  /// Any opcode of one operand but `cast`, over `rows` rows. The output may be the input.
  void (*unary)(Opcode, Block<const float> input, Block<float> output, int64_t rows,
                int64_t columns);
  /// The four of arithmetic, the minimum and the maximum.
  void (*binary)(Opcode, const float* left, const float* right, float* output, int64_t count);
  void (*ramp)(const Ramp&, const float* input, float* output, int64_t count);
  /// Combines rows element by element, and divides sums by `divisor`. Not for products.
  void (*combine_rows)(Reduce::Kind, std::span<const float* const> rows, int64_t count,
                       float divisor, float* output);
  /// Reduces one row; a mean is left as a sum. Not for products.
  double (*reduce_row)(Reduce::Kind, const float* row, int64_t count);
  /// The same for rows that follow each other.
  void (*reduce_rows)(Reduce::Kind, const float* input, int64_t rows, int64_t length,
                      float* output);
  /// The scale and the bias may be null.
  void (*normalize_rows)(const Normalize&, const float* input, const float* scale,
                         const float* bias, float* output, int64_t rows, int64_t length);
  void (*softmax_rows)(const float* input, float* output, int64_t rows, int64_t length);
  /// The output has the input's stride, and may be the input.
  void (*softmax_columns)(const Softmax&, const float* input, Block<float> output, int64_t rows,
                          int64_t columns);
  void (*log_softmax_rows)(const float* input, float* output, int64_t rows, int64_t length);
};

struct StateKernels {
  /// output = scale * weights x state.
  void (*read_state)(const StateStrip&, const float* weights, float scale, float* output);
  /// state[row] = gates[row] * state[row] + key[row] * update.
  void (*write_state)(const StateStrip&, const float* gates, const float* key, const float* update);
};

struct Kernels : GemmKernels,
                 CopyKernels,
                 TransposeKernels,
                 SkinnyKernels,
                 SparseKernels,
                 SplitKernels,
                 ImageKernels,
                 DepthwiseKernels,
                 RowKernels,
                 StateKernels,
                 AttentionKernels,
                 ConversionKernels,
                 WordKernels,
                 QuantizedDepthwiseKernels,
                 QuantizedWinogradKernels,
                 FinishKernels,
                 BlockKernels,
                 TrainingKernels,
                 TypedKernels,
                 SortKernels,
                 NarrowKernels,
                 Float64Kernels {
  /// See HostKernels.
  void (*exponentiate)(std::span<double> values);

  /// The last part of every epilogue, in place.
  void activate(const Epilogue& epilogue, Block<float> block, int64_t rows, int64_t columns) const {
    if (epilogue.function) {
      unary(*epilogue.function, {block.data, block.stride}, block, rows, columns);
    }
  }
};

GemmKernels gemm_kernels(Isa isa);
CopyKernels copy_kernels(Isa isa);
TransposeKernels transpose_kernels(Isa isa);
SkinnyKernels skinny_kernels(Isa isa);
SparseKernels sparse_kernels(Isa isa);
SplitKernels split_kernels(Isa isa);
ImageKernels image_kernels(Isa isa);
DepthwiseKernels depthwise_kernels(Isa isa);
RowKernels row_kernels(Isa isa);
StateKernels state_kernels(Isa isa);

/// The widest panel of any instruction set.
inline constexpr int64_t max_panel_columns = 64;
/// kc: the largest K that a GEMM sums in one go.
inline constexpr int64_t max_kc = 384;

/// `kernels` with a `multiply_panel` that reads its floats' bits as int32.
/// Sums wrap. They take no bias and no bounds.
Kernels with_integer_gemm(Kernels kernels, Isa isa);

}  // namespace tenon::cpu
