#pragma once

// What turns the sums of a QuantizedGemm into its output.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// The type and the zero point of the first input.
Quantization input_quants(const Operation& operation, const Launch& launch);

class Requantizer {
 public:
  /// Some of the output, counted in pixels or rows and in filters.
  struct Part {
    int64_t first_row;
    int64_t rows;
    int64_t first_column;
    int64_t columns;
  };

  /// `gemm` may have fewer inputs than a QuantizedGemm: those of a MatMul will do. A second output
  /// is a SharedExtremes, which is told of the floats.
  Requantizer(const Kernels& kernels, QuantizedGemm gemm, const Operation& operation,
              SumsToFinish::Kind kind);

  /// The terms start at the part's first row and column. The sums may be overwritten.
  void finish(const Launch& launch, const Part& part, Block<std::int32_t> sums,
              const SumTerms& terms = {}) const;

 private:
  /// Null for an input that is left out.
  template <typename T>
  const T* from_column(const Launch& launch, size_t input, int64_t column) const {
    const T* values = input < operation_.inputs.size() ? launch.addresses.input<T>(input) : nullptr;
    return values == nullptr ? nullptr : values + column;
  }

  const Kernels& kernels_;
  QuantizedGemm gemm_;
  const Operation& operation_;
  SumsToFinish::Kind kind_;
  int64_t columns_;
};

}  // namespace tenon::cpu
