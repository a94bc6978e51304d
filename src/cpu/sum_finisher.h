#pragma once

// What turns the sums of a QuantizedProduct into its output.

#include "cpu/machine.h"

namespace tenon::cpu {

/// The type and the zero point of the first input.
Quantization input_codes(const Operation& operation, const Launch& launch);

class SumFinisher {
 public:
  /// Some of the output, counted in pixels or rows and in filters.
  struct Part {
    int64_t first_row;
    int64_t rows;
    int64_t first_column;
    int64_t columns;
  };

  /// `product` may have fewer inputs than a QuantizedProduct: those of a MatMul will do.
  SumFinisher(const Kernels& kernels, QuantizedProduct product, const Operation& operation,
              SumsToFinish::Kind kind, ScratchLayout& scratch);

  /// Gathers the values for each column, once in a run. Each column's sums lose `factor` times its
  /// entry in `column_terms`, which may be null.
  void begin(const Launch& launch, const std::int32_t* column_terms, int factor) const;

  /// `row_terms` is null if the weights' zero points are already in the sums. The sums may be
  /// overwritten.
  void finish(const Launch& launch, const Part& part, Block<std::int32_t> sums,
              const RowTerms* row_terms) const;

 private:
  template <typename T>
  const T* optional_input(const Launch& launch, size_t index) const {
    return index < operation_.inputs.size() ? launch.addresses.input<T>(index) : nullptr;
  }

  const Kernels& kernels_;
  QuantizedProduct product_;
  const Operation& operation_;
  SumsToFinish::Kind kind_;
  int64_t columns_;
  ScratchLayout::Piece offsets_;
  ScratchLayout::Piece weight_zeros_;
  ScratchLayout::Piece scales_;
  ScratchLayout::Piece bias_;
};

}  // namespace tenon::cpu
