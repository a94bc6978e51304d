#include "cuda/jit/kernel.h"

#include "base/error.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int64_t blocks_per_multiprocessor = 32;

Grid looping_grid(const PhysicalDevice& device, int64_t threads) {
  const int64_t blocks = std::clamp<int64_t>(ceil_div(threads, block_threads), 1,
                                             blocks_per_multiprocessor * device.multiprocessors());
  return {static_cast<int>(blocks), block_threads, 0};
}

}  // namespace

Kernel::Kernel(PhysicalDevice& device, const std::string& source, const char* name, Grid grid)
    : device_(&device), function_(&device.request(source, name, grid.shared_bytes)), grid_(grid) {}

Kernel::Kernel(PhysicalDevice& device, const std::string& source, const char* name, int64_t threads)
    : Kernel(device, source, name, looping_grid(device, threads)) {}

Kernel::Kernel(PhysicalDevice& device, std::string_view file, ElementType type, const char* name,
               int64_t threads)
    : Kernel(device, module_source(file, type), name, threads) {}

Kernel Kernel::with_blocks(int blocks) const {
  Kernel kernel = *this;
  kernel.grid_.blocks = blocks;
  return kernel;
}

int64_t threads_for_lanes(const Shape& shape, int64_t lanes) {
  const bool rows_are_whole = shape.size() == 1 || (!shape.empty() && shape.back() % lanes == 0);
  return ceil_div(element_count(shape), rows_are_whole ? lanes : 1);
}

void require_few_axes(const Shape& shape) {
  if (shape.size() > max_axes) {
    fail(ErrorCode::not_implemented, "the GPU handles up to {} separate axes, and this needs {}",
         max_axes, shape.size());
  }
}

Extents extents_of(const Shape& shape) {
  require_few_axes(shape);
  Extents extents{};
  extents.count = element_count(shape);
  extents.rank = static_cast<int>(shape.size());
  extents.is_small = extents.count > 0 && extents.count <= max_small_count;
  std::ranges::copy(shape, extents.sizes);
  for (int axis = 0; extents.is_small && axis < extents.rank; ++axis) {
    extents.divisors[axis] = static_cast<int>(shape[axis]);
  }
  return extents;
}

Strided strided(const Shape& strides) {
  require_few_axes(strides);
  Strided operand{};
  std::ranges::copy(strides, operand.strides);
  return operand;
}

}  // namespace tenon::cuda
