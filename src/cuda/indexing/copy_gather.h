#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// A copy to row-major memory that lengthens the last axis with zeros.
class Padding {
 public:
  /// A padded row is a multiple of padded_piece_bytes.
  Padding(const Gpu& gpu, const Layout& input, int64_t padded_length);

  int64_t output_bytes() const { return bytes_; }
  void run(const Launch& launch, const void* input, void* output) const;

 private:
  PadArguments arguments_;
  int64_t bytes_;
  Kernel kernel_;
};

/// For the copies whose rows are no whole lanes, if a kernel does those better than maps.cuh.
std::optional<Step> prepare_ragged_copy(const Gpu& gpu, const Operation& operation);

}  // namespace tenon::cuda
