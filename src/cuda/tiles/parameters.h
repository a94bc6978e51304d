#pragma once

// The kernels' arguments. The host and NVRTC both compile this file, so it includes nothing.

namespace tenon::cuda {

using Index = long long;

/// The most axes that an operand may have once neighbouring ones are merged.
constexpr int max_axes = 12;
constexpr int max_window_axes = 4;
constexpr Index max_small_count = 0x7fffffff;
constexpr int block_threads = 256;
constexpr int warp_threads = 32;

/// Divides numbers from 0 up to 2^31 by a multiplication. A short kernel would otherwise spend much
/// of its time on its first few divisions.
struct Divisor {
  int value;
  unsigned multiplier;
  int shift;

  constexpr Divisor(int divisor = 1) : value(divisor), multiplier(0), shift(31) {
    while ((Index{1} << (shift - 31)) < divisor) {
      ++shift;
    }
    multiplier = static_cast<unsigned>(((Index{1} << shift) + divisor - 1) / divisor);
  }
};

constexpr int operator/(int number, Divisor divisor) {
  return static_cast<int>(static_cast<unsigned long long>(static_cast<unsigned>(number)) *
                              divisor.multiplier >>
                          divisor.shift);
}

constexpr int operator%(int number, Divisor divisor) {
  return number - number / divisor * divisor.value;
}

/// [batch, head, row, column], with a last stride of 1. `data` is null if it is left out.
struct Heads {
  void* data;
  Index batch_stride;
  Index head_stride;
  Index row_stride;
};

/// Of a tile on the tensor cores.
constexpr int warp_rows = 16;
/// TMA moves boxes of this many columns, which are 128 bytes.
constexpr int slab_columns = 64;

/// CUtensorMap: what TMA knows of a tensor.
struct alignas(64) TensorMap {
  unsigned long long words[16];
};

struct Extents {
  Index sizes[max_axes];
  Index count;
  int rank;
  /// `count` is at most max_small_count, and `divisors` has the sizes too.
  bool is_small;
  Divisor divisors[max_axes];
};

struct Strided {
  void* data;
  Index strides[max_axes];
};

/// In the order of RangeFault::Kind.
enum class FaultKind : unsigned char {
  index,
  key_length,
  query_length,
  block_offset,
  block_column,
  sequence_length,
  position,
  region_image,
  region_corner
};

/// Where a kernel reports a number that is out of range. It is host memory.
struct Fault {
  const void* origin;
  Index number;
  Index limit;
  FaultKind kind;
  int raised;
};

struct FaultChannel {
  Fault* fault;
  unsigned* claimed;
  const void* origin;
};

struct CopyArguments {
  Extents extents;
  Strided input;
  Strided output;
};

/// The tile of a transposing copy has this many rows and columns.
constexpr int transposed_tile = 32;

/// A copy of matrices whose rows are contiguous in the output, and whose columns are in the input.
struct TransposeArguments {
  /// Over the other axes.
  CopyArguments batch;
  Index rows;
  Index columns;
  Index output_row_stride;
  Index input_column_stride;
};

/// A copy to row-major `extents`, with zeros after the first `length` elements of each row.
struct PadArguments {
  Extents extents;
  Strided input;
  void* output;
  Index length;
};

/// What each thread of that copy writes. A padded row is a multiple of it.
constexpr int padded_piece_bytes = 8;

/// How many elements a thread gathers at once, unless it takes a run of them.
constexpr int gathered_items = 8;

struct GatherArguments {
  Extents extents;
  Strided data;
  Strided indices;
  void* output;
  Extents indexed;
  Index indexed_strides[max_axes];
  Index index_stride;
  bool wide_indices;
  /// The rows are whole runs of 16 bytes that share their indices.
  bool is_wide;
  /// All positions and offsets fit 32 bits.
  bool has_small_offsets;
  FaultChannel fault;
};

/// In the order of Reduce::Kind.
enum class Reduction : unsigned char { sum, mean, product, minimum, maximum };

/// How many results a thread of reduce_short has.
constexpr int short_results = 8;

struct ReduceArguments {
  const void* input;
  void* output;
  Index outer;
  Index length;
  Index inner;
  /// Powers of two: a block's threads along the inner axis, and along the length.
  int column_threads;
  int slices;
  /// How many blocks share a result. If several do, `parts` has 8 bytes for each.
  int splits;
  void* parts;
  /// [blocks along the outer axis, blocks along the inner one, splits].
  Extents tasks;
  /// Threads take several elements at a time, along the inner axis or else the length.
  bool is_wide;
};

/// How many loads of a row each thread of norm_softmax.cu keeps in registers.
constexpr int held_loads = 4;

/// For Normalize and Softmax.
struct RowArguments {
  const void* input;
  const void* scale;
  const void* bias;
  void* output;
  Index rows;
  Index length;
  Divisor row_threads;
  /// Threads may take several elements at a time.
  bool is_wide;
  float epsilon;
  bool centered;
  bool logarithm;
};

struct MatMulArguments {
  /// The output's. The operands are laid over it, and step along K by their own stride.
  Extents extents;
  Strided left;
  Strided right;
  void* output;
  Index k_size;
  Index right_k_stride;
};

/// `none`, then the opcodes from tanh to gelu_tanh in their order.
enum class Activation : unsigned char { none, tanh, erf, sigmoid, silu, gelu, gelu_tanh };

struct EpilogueArguments {
  void* sums;
  const void* bias;
  const void* residual;
  Index count;
  Index columns;
  float low;
  float high;
  Activation activation;
};

struct WindowExtent {
  Index input;
  Index output;
  Index size;
  Index stride;
  Index dilation;
  Index pad_begin;
  Index pad_end;
};

struct WindowArguments {
  const void* input;
  const void* filters;
  void* output;
  WindowExtent axes[max_window_axes];
  int rank;
  Index taps;
  Index channels;
  Index output_channels;
  Index groups;
  /// The output pixels to compute, counted through the whole batch.
  Index first_pixel;
  Index pixels;
  /// The output's shape, with all the axes that a window may have.
  Extents results;
  EpilogueArguments epilogue;
  bool counts_padding;
};

}  // namespace tenon::cuda
