#pragma once

// The program of an Epilogue. The thread that has made a block of sums runs it on them in place,
// so they meet no fork and no other core's cache.

#include "cpu/elementwise/tiled_program.h"

namespace tenon::cpu {

class EpilogueProgram {
 public:
  /// For an operation whose residual lies as its output does.
  static bool can_run(const Kernels& kernels, const Operation& operation);
  /// If the epilogue has no program, it does nothing.
  EpilogueProgram(const Kernels& kernels, const Epilogue& epilogue);

  /// The residual, unless the program reads that.
  const float* addend(Addresses addresses) const {
    return reads_residual_ ? nullptr : addresses.input<float>(Epilogue::residual);
  }

  /// On a block of the output that starts at `offset`.
  void run(Addresses addresses, int64_t offset, int64_t stride, int64_t rows,
           int64_t columns) const;
  /// On some pixels. A negative one is passed over.
  void run(Addresses addresses, std::span<const int64_t> pixels, int64_t stride,
           int64_t columns) const;

 private:
  struct Prepared;

  void use(Addresses addresses, FunctionRef<void(TiledProgram::Compute)> work) const;

  std::shared_ptr<const Prepared> prepared_;
  bool reads_residual_ = false;
};

}  // namespace tenon::cpu
