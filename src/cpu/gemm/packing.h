#pragma once

// The forms in which the CPU keeps weights.
//
// A matrix [K, columns] is cut into panels of Kernels::panel_columns columns. Each panel is
// row-major and follows the one before; the last may be narrower, padded to whole vectors.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// The values of Layout::packing.
enum Packing : std::uint8_t {
  unpacked = 0,
  /// A matrix in panels. For filters: one a group, [window..., channels] by filters.
  panels,
  /// The same, where a weight may be infinite or NaN. No product with zero is then skipped.
  nonfinite_panels,
  /// A MatMul's matrix whose every weight one of these types holds exactly, as after training in
  /// it. It takes half the memory and half the time to read, and gives the same bits.
  float16_panels,
  bfloat16_panels,
  /// [partner, window..., channels]; see DepthwiseLine.
  depthwise,
  /// One matrix in panels for each position of a tile, for output tiles of 2 or 4 pixels a side.
  winograd_2,
  winograd_4,
  /// The same for a convolution along one axis.
  winograd_line,
  /// Words in panels; see word_kernels.h. Quantised values are followed by a term for each filter.
  quant_words,
  winograd_2_words,
  winograd_4_words,
  bfloat16_words,
};

inline ElementType type_of_panels(int packing) {
  return packing == float16_panels    ? ElementType::float16
         : packing == bfloat16_panels ? ElementType::bfloat16
                                      : ElementType::float32;
}

/// A matrix whose rows or whose columns are contiguous. It need not be aligned.
struct Matrix {
  const float* data;
  int64_t k_size;
  int64_t columns;
  int64_t k_stride;
  int64_t column_stride;
};

int64_t packed_floats(const Kernels& kernels, int64_t k_size, int64_t columns);
void pack_matrix(const Kernels& kernels, const Matrix& matrix, float* packed);
void pack_on_threads(const Machine& machine, const Matrix& matrix, float* packed);

/// Calls work(first column, columns) for each panel, on several threads.
void for_each_panel(const Machine& machine, int64_t k_size, int64_t columns,
                    FunctionRef<void(int64_t, int64_t)> work);

bool is_depthwise(const Shape& filter_shape, int64_t groups);
/// True for other tiny groups, such as those of a depth multiplier. The depthwise kernel takes them
/// on copies of the image: copy p has, for each filter, channel p of its group.
bool spreads_channels(const Kernels& kernels, const Shape& filter_shape, int64_t groups);

/// `panels` or `depthwise`, whichever suits filters of this shape. The next two take only those.
Packing choose_filter_packing(const Kernels& kernels, ElementType type, const Shape& shape,
                              int64_t groups, bool has_unit_steps);
int64_t packed_filter_floats(const Kernels& kernels, Packing packing, const Shape& shape,
                             int64_t groups);
void pack_filters(const Machine& machine, Packing packing, const Shape& shape, int64_t groups,
                  const float* filters, float* packed);

/// Room for a weight of this many 32-bit words.
Weight load_unpacked(const Tensor& tensor);
Weight allocate_weight(int64_t words, Packing packing);

Weight load_weight(const Machine& machine, const Tensor& tensor, const WeightUse& use);

/// The int8 weights of a QuantizedGemm, in the form that its step reads.
Weight load_quant_filters(const Machine& machine, const Tensor& filters, const WeightUse& use);

Weight load_bfloat16_matrix(const Machine& machine, const Matrix& matrix);

/// For weights that the function above has loaded.
Step prepare_bfloat16(const Machine& machine, const MatMul& matmul, const Operation& operation);

}  // namespace tenon::cpu
