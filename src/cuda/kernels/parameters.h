#pragma once

// The kernels' arguments. The host and NVRTC both compile this file, so it includes nothing.

namespace tenon::cuda {

using Index = long long;

/// The most axes that an operand may have once neighbouring ones are merged.
constexpr int max_axes = 12;
constexpr int max_window_axes = 4;
constexpr int block_threads = 256;
constexpr int warp_threads = 32;
/// How many columns of its output one warp of the attention kernel computes.
constexpr int attention_columns = 128;

struct Extents {
  Index sizes[max_axes];
  Index count;
  int rank;
};

struct Strided {
  void* data;
  Index strides[max_axes];
};

/// Where a kernel reports an index that is out of range. It is host memory.
struct Fault {
  Index step;
  Index index;
  Index size;
  int raised;
};

struct CopyArguments {
  Extents extents;
  Strided input;
  Strided output;
};

struct GatherArguments {
  Extents extents;
  Strided data;
  Strided indices;
  void* output;
  Extents indexed;
  Index indexed_strides[max_axes];
  Index index_stride;
  bool wide_indices;
  Index step;
  Fault* fault;
  int* fault_claimed;
};

/// In the order of Reduce::Kind.
enum class Reduction : unsigned char { sum, mean, product, minimum, maximum };

struct ReduceArguments {
  const void* input;
  void* output;
  Index outer;
  Index length;
  Index inner;
  Reduction kind;
};

struct NormalizeArguments {
  const void* input;
  const void* scale;
  const void* bias;
  void* output;
  Index rows;
  Index length;
  float epsilon;
  bool centered;
};

struct SoftmaxArguments {
  const void* input;
  void* output;
  Index rows;
  Index length;
  bool logarithm;
};

struct AttentionArguments {
  /// Batch, heads and queries.
  Extents rows;
  Strided query;
  Strided key;
  Strided value;
  Strided mask;
  Strided output;
  Index keys;
  Index depth;
  Index value_depth;
  float scale;
  bool nan_weights_to_zero;
};

struct MatMulArguments {
  /// The output's. The operands are laid over it, and step along the depth by their own stride.
  Extents extents;
  Strided left;
  Strided right;
  void* output;
  Index depth;
  Index right_depth_stride;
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
  bool is_maximum;
  bool counts_padding;
};

}  // namespace tenon::cuda
