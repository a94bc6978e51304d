#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// Weights whose 4- or 8-bit codes pick from a table, and are then scaled.
struct CodedWeights {
  /// 16 or 256 values.
  std::vector<double> table;
  /// [matrices, rows, columns].
  Shape shape;
  /// How many rows and columns share a scale.
  int64_t block_rows = 1;
  int64_t block_columns = 1;
  /// The codes run down the columns, though the scales do not.
  bool is_transposed = false;
  bool starts_in_high_bits = false;
  ElementType type = ElementType::float32;
};

/// The value of each code of a narrow float.
std::vector<double> table_of(ElementType narrow);

/// The weights as floats, computed now if their parts are constants. The scales are [matrices,
/// blocks of rows, blocks of columns], and the factors [matrices]. Either may be left out.
Value* decode_weights(Builder& builder, CodedWeights format, Value* codes, Value* scales,
                      Value* factors);

/// The fixed shape of a weight of this rank. Throws if it has none.
Shape weight_shape(const Value* weight, int64_t rank);

}  // namespace tenon
