#pragma once

// A convolution for some of its output pixels alone: their windows are gathered as the rows of a
// matmul.

#include "cpu/device/machine.h"
#include "cpu/gemm/epilogue_program.h"

namespace tenon::cpu {

struct DirectPixels {
  const Machine& machine;
  const Convolution& convolution;
  const Operation& operation;
  /// The most that may share the work.
  int threads;

  /// `pixels` count through the whole batch, and `filters` are packed as Packing::panels. The two
  /// scratch buffers must hold at least one window and one output pixel.
  void run(Addresses addresses, const EpilogueProgram& program, const float* filters,
           std::span<const int64_t> pixels, std::span<float> windows, std::span<float> sums) const;
};

}  // namespace tenon::cpu
