#pragma once

#include "cuda/device/links.h"
#include "cuda/driver/stream.h"
#include "cuda/gemm/tile_choice.h"

namespace tenon::cuda {

/// The one with wgmma.
inline constexpr int hopper_capability = 90;

/// What a step has to work with.
struct Gpu {
  PhysicalDevice& device;
  bool use_tf32;
  /// The GPU's, or the lower one that TENON_GPU_ISA names. It decides among kernels.
  int capability;
  std::optional<Tiling> requested_tiling{};
};

inline bool has_tensor_cores_for(const Gpu& gpu, ElementType type) {
  return gpu.capability >= 80 && (is_half(type) || (type == ElementType::float32 && gpu.use_tf32));
}

/// A kernel, and the size of grid that suits its work.
class Kernel {
 public:
  /// `threads` is how many the work could keep busy. Kernels loop, so the grid may be smaller.
  Kernel(PhysicalDevice& device, const std::string& source, const char* name, int64_t threads);
  Kernel(PhysicalDevice& device, std::string_view file, ElementType type, const char* name,
         int64_t threads);
  Kernel(PhysicalDevice& device, const std::string& source, const char* name, Grid grid);

  Kernel with_blocks(int blocks) const;

  void launch_with(const Launch& launch, void** arguments) const {
    Stream::of(launch).launch(device_->handle_of(*function_), grid_, arguments);
  }

  template <typename... Arguments>
  void launch(const Launch& launch, const Arguments&... arguments) const {
    std::array<void*, sizeof...(Arguments)> addresses = {const_cast<Arguments*>(&arguments)...};
    launch_with(launch, addresses.data());
  }

 private:
  PhysicalDevice* device_;
  PhysicalDevice::Function* function_;
  Grid grid_;
};

/// wide_lanes_of in lanes.cuh.
inline int64_t wide_lanes_for(ElementType type) {
  return width_of(type) <= 2 ? 8 : 4;
}

/// How many threads for_own_lanes() of lanes.cuh keeps busy.
int64_t threads_for_lanes(const Shape& shape, int64_t lanes);

/// Throws if there are more than max_axes, and so do the two below.
void require_few_axes(const Shape& shape);
Extents extents_of(const Shape& shape);
/// `data` is left null, for each run to fill in.
Strided strided(const Shape& strides);

}  // namespace tenon::cuda
