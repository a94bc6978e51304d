#pragma once

// Descriptions of tensors for Hopper's TMA. A box's rows are 32, 64 or 128 bytes in shared
// memory, swizzled as wgmma wants them. The first axis is the contiguous one.

#include <span>

#include "base/types.h"
#include "cuda/gemm/gemm_parameters.h"

namespace tenon::cuda {

struct MappedTensor {
  const void* data;
  ElementType type;
  std::span<const int64_t> sizes;
  /// In elements, for all axes but the first.
  std::span<const int64_t> strides;
  /// Loads round float32 to TF32.
  bool rounds = false;
};

TensorMap map_boxes(const MappedTensor& tensor, std::span<const int64_t> box);

/// For images of [channels, width, height, batch], or volumes with one more axis. `axes` has the
/// slowest first. A box is `channels` of one tap of `pixels` windows in a row.
TensorMap map_windows(const MappedTensor& images, std::span<const GemmAxis> axes, int channels,
                      int pixels);
/// Whether that can describe the axes.
bool can_map_windows(std::span<const GemmAxis> axes);

}  // namespace tenon::cuda
