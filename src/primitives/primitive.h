#pragma once

// The primitives: all that a back end implements. Each comment is a contract. Lowering arranges
// the operands as it says, copying only if it must, and never emits an empty output.

#include <limits>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "primitives/attention.h"
#include "primitives/block_matmul.h"
#include "primitives/grouped_matmul.h"
#include "primitives/layout.h"
#include "primitives/linear_attention.h"
#include "primitives/program.h"
#include "primitives/quantized_gemm.h"
#include "primitives/recurrence.h"
#include "primitives/roi_pool.h"
#include "primitives/rope.h"
#include "primitives/sample.h"
#include "primitives/scatter.h"
#include "primitives/selection.h"
#include "primitives/training.h"

namespace tenon {

/// output[i] = program(inputs[i]). The inputs have the output's shape and any strides. The output
/// is row-major, unless Device::takes_strides() has allowed others.
struct Elementwise {
  std::shared_ptr<const Program> program;
};

/// output[i] = input[i]. Both have one shape and type, and any strides.
struct Copy {};

/// Inputs: data and indices (int32 or int64), both with the output's shape and any strides. An
/// element's j-th index lies j * index_stride past its place in `indices`, and moves its place in
/// `data` along axes[j]. A negative index counts from the end. The output is row-major.
struct Gather {
  struct IndexedAxis {
    int64_t size;
    int64_t stride;
  };
  std::vector<IndexedAxis> axes;
  int64_t index_stride = 0;
};

/// Row-major [outer, length, inner] to row-major [outer, inner]. `length` may be 0.
struct Reduce {
  enum class Kind : std::uint8_t { sum, mean, product, minimum, maximum };
  Kind kind;
};

/// What a kind of Reduce or Scatter combines two elements with.
template <typename Kind>
Opcode opcode_of(Kind kind) {
  if (kind == Kind::minimum || kind == Kind::maximum) {
    return kind == Kind::minimum ? Opcode::minimum : Opcode::maximum;
  }
  return kind == Kind::product ? Opcode::multiply : Opcode::add;
}

/// [batch..., rows, K] x [batch..., K, columns] to row-major [batch..., rows, columns].
/// Batch axes have any strides. The left matrices are row-major, perhaps with gaps between rows;
/// the right ones are that, or its transpose. K may be 0. For a back end that has
/// Capabilities::multiplies_in_place, the left ones may be transposed too, if they are of floats
/// and the right ones are not packed.
struct MatMul {
  Epilogue epilogue;
};

/// Row-major [batch, spatial..., channels] to row-major [batch, spatial..., filters]. The second
/// input is row-major [filters, channels / groups, window...], as in ONNX.
struct Convolution {
  Window window;
  int64_t groups = 1;
  Epilogue epilogue{};
};

/// Row-major [batch, spatial..., channels] to the same form. Windows may overhang the padding;
/// what overhangs never counts.
struct Pool {
  enum class Kind : std::uint8_t { maximum, average, average_with_padding };
  Kind kind;
  Window window;
};

/// Each row of row-major [rows, length] becomes (x - mean) / sqrt(variance + epsilon) * scale +
/// bias. Scale and bias are row-major [length], and either may be left out.
struct Normalize {
  float epsilon = 0;
  /// False takes the mean as 0, which gives the root-mean-square norm.
  bool centered = true;
};

/// Along each row of row-major [rows, length], or with Capabilities::takes_columns along the
/// middle of [outer, length, inner].
struct Softmax {
  bool logarithm = false;
};

/// output[o, j, i] = the sum over t of weights[t, j] * data[o, indices[t, j], i], where a weight of
/// 0 adds nothing, whatever it meets.
///
/// The inputs are the data, [outer, length, inner], and the int64 indices and the weights, each
/// [taps, size]. All are row-major, and so is the output, [outer, size, inner]. The indices are in
/// range. On a GPU the data and the output may each be of a half type, beside float32 weights.
struct Interpolate {};

/// Row-major [rows, length] to row-major int64 [rows, count]: where in its row each of the first
/// `count` elements in sorted order stands. A Gather fetches the elements themselves. With
/// Capabilities::takes_columns, it may also be [outer, length, inner] to [outer, 1, inner].
struct Sort {
  bool descending = false;
  /// Whether NaN comes before every number, or after.
  bool nan_first = false;
  /// Equal elements keep their order, unless this reverses it.
  bool later_first = false;
};

/// The running total along each row of row-major [rows, length]. For a back end that has
/// Capabilities::scans_columns, it may also be along the middle of [outer, length, inner].
struct Scan {
  enum class Kind : std::uint8_t { sum, product, log_sum_exp };
  Kind kind = Kind::sum;
  /// An element is left out of its own total.
  bool exclusive = false;
  /// The totals run from the end of the row.
  bool reverse = false;
};

using Primitive =
    std::variant<Elementwise, Copy, Gather, Scatter, Sort, Scan, Reduce, MatMul, Convolution, Pool,
                 Normalize, Softmax, Attention, Rope, LinearAttention, GroupedMatMul, Recurrence,
                 QuantizedGemm, BlockMatMul, Interpolate, Sample, RoiPool, Compact, Suppress,
                 NormalizeGradient, LogSumExp, CrossEntropyGradient, ColumnMoments, GroupFactors,
                 ColumnSums, FilterGradient, MaxPoolGradient, AttentionGradient>;

/// A primitive with the layouts of its operands: one step of a plan, on no device yet.
struct Operation {
  Primitive primitive;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;

  const Layout& output() const { return outputs[0]; }
  /// The inputs are counted first, and then the outputs.
  const Layout& operand(size_t index) const {
    return index < inputs.size() ? inputs[index] : outputs[index - inputs.size()];
  }
};

/// Of a MatMul or a Convolution; null for any other.
const Epilogue* epilogue_in(const Primitive& primitive);
Epilogue* epilogue_in(Primitive& primitive);

/// An Elementwise or a Copy.
bool is_map(const Operation& operation);

/// True of the outputs, and of a KV cache that is appended to.
bool writes_operand(const Operation& operation, size_t index);

/// A place in one of a recording's buffers. `buffer` is -1 for an operand that is left out.
struct Place {
  int buffer = -1;
  int64_t byte_offset = 0;

  bool operator==(const Place&) const = default;
};

/// The same in one run: a buffer of a device's, and an offset into it. Only its back end knows what
/// `buffer` is, so nothing else adds to it. It is null for an operand that is left out.
struct Address {
  void* buffer = nullptr;
  int64_t offset = 0;

  /// For the host, and for a back end whose buffers are pointers.
  template <typename T = void>
  T* pointer() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(buffer) + offset);
  }
  Address operator+(int64_t bytes) const { return {buffer, offset + bytes}; }
  bool operator==(const Address&) const = default;
};

/// Where an Operation's operands are.
struct Addresses {
  const Address* inputs = nullptr;
  const Address* outputs = nullptr;

  template <typename T = void>
  const T* input(size_t index) const {
    return inputs[index].pointer<T>();
  }
  template <typename T = void>
  T* output(size_t index = 0) const {
    return outputs[index].pointer<T>();
  }
};

/// How a primitive will read a constant, so that a back end can rearrange it once, at load.
struct WeightUse {
  /// A `quantized_filter` is the weights of a QuantizedGemm, and `block_quants` of a BlockMatMul.
  enum class Kind : std::uint8_t {
    plain,
    right_matrix,
    transposed_right_matrix,
    filter,
    quantized_filter,
    block_quants
  };
  Kind kind = Kind::plain;
  /// For a filter: the convolution, without its padding and epilogue.
  int64_t groups = 1;
  /// Its strides are 1, and its dilations are small beside the image. A volume has none.
  bool unit_steps = false;
  /// The largest.
  int64_t dilation = 1;
  /// For a filter: how many pixels one output image has, or 0 if that is not fixed.
  int64_t output_pixels = 0;
  /// And its shortest side.
  int64_t least_output_side = 0;
  /// For a right matrix: it is a MatMul's, which the user may let the CPU do in bfloat16.
  bool may_round = false;

  bool operator==(const WeightUse&) const = default;
};

/// Throws the error for a Gather or Scatter index that is out of range.
[[noreturn]] void fail_index(int64_t index, int64_t size);

}  // namespace tenon
