#include "cuda/driver/tensor_map.h"

#include <algorithm>

#include "cuda/driver/libraries.h"

namespace tenon::cuda {
namespace {

constexpr size_t max_rank = 5;

constexpr const char* describing = "describe a tensor to TMA";

/// A tensor in the driver's terms.
struct Description {
  int type = Driver::map_uint16;
  unsigned rank;
  void* data;
  std::array<std::uint64_t, max_rank> sizes{};
  std::array<std::uint64_t, max_rank> stride_bytes{};

  explicit Description(const MappedTensor& tensor)
      : rank(tensor.sizes.size()), data(const_cast<void*>(tensor.data)) {
    if (tensor.type == ElementType::float32) {
      type = tensor.rounds ? Driver::map_tf32 : Driver::map_float32;
    } else if (width_of(tensor.type) == 1) {
      type = Driver::map_uint8;
    }
    std::ranges::copy(tensor.sizes, sizes.begin());
    for (size_t axis = 0; axis < tensor.strides.size(); ++axis) {
      stride_bytes[axis] = tensor.strides[axis] * width_of(tensor.type);
    }
  }
};

int swizzle_for(int64_t row_bytes) {
  return row_bytes == 32   ? Driver::swizzle_32_bytes
         : row_bytes == 64 ? Driver::swizzle_64_bytes
                           : Driver::swizzle_128_bytes;
}

/// How far the last window starts past the input's last pixel.
int upper_corner(const GemmAxis& axis) {
  return (axis.output.value - 1) * axis.stride - axis.pad - (axis.input - 1);
}

}  // namespace

TensorMap map_boxes(const MappedTensor& tensor, std::span<const int64_t> box) {
  const Description described(tensor);
  std::array<unsigned, max_rank> box_sizes{};
  std::ranges::copy(box, box_sizes.begin());
  const std::array<unsigned, max_rank> steps = {1, 1, 1, 1, 1};
  TensorMap map{};
  driver().check(driver().encode_tensor_map(&map, described.type, described.rank, described.data,
                                            described.sizes.data(), described.stride_bytes.data(),
                                            box_sizes.data(), steps.data(), Driver::interleave_none,
                                            swizzle_for(box[0] * width_of(tensor.type)),
                                            Driver::promote_256_bytes, Driver::fill_with_zeros),
                 describing);
  return map;
}

bool can_map_windows(std::span<const GemmAxis> axes) {
  constexpr int most_stride = 8;
  // The axes share 16 bits.
  const int most_shift = axes.size() == 2 ? 127 : 15;
  return std::ranges::all_of(axes, [&](const GemmAxis& axis) {
    return axis.stride <= most_stride && axis.pad <= most_shift &&
           std::abs(upper_corner(axis)) <= most_shift &&
           (axis.size.value - 1) * axis.dilation <= most_shift;
  });
}

TensorMap map_windows(const MappedTensor& images, std::span<const GemmAxis> axes, int channels,
                      int pixels) {
  const Description described(images);
  std::array<int, max_gemm_axes> lower{};
  std::array<int, max_gemm_axes> upper{};
  std::array<unsigned, max_rank> steps = {1, 1, 1, 1, 1};
  for (size_t index = 0; index < axes.size(); ++index) {
    const GemmAxis& axis = axes[axes.size() - 1 - index];
    lower[index] = -axis.pad;
    upper[index] = upper_corner(axis);
    steps[index + 1] = axis.stride;
  }
  TensorMap map{};
  driver().check(driver().encode_window_map(&map, described.type, described.rank, described.data,
                                            described.sizes.data(), described.stride_bytes.data(),
                                            lower.data(), upper.data(), channels, pixels,
                                            steps.data(), Driver::interleave_none,
                                            swizzle_for(channels * width_of(images.type)),
                                            Driver::promote_256_bytes, Driver::fill_with_zeros),
                 describing);
  // Drivers up to CUDA 13.1 set a bit that is wrong for a tensor of under 128 KB.
  constexpr std::uint64_t small_bytes = 128 << 10;
  const size_t last = described.rank - 1;
  if (driver().version <= 13010 &&
      described.sizes[last] * described.stride_bytes[last - 1] < small_bytes) {
    map.words[1] &= ~(1ULL << 21);
  }
  return map;
}

}  // namespace tenon::cuda
