#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace tenon::cuda {

/// The name that the kernels' sources have for an element type.
std::string kernel_type_name(ElementType type);

/// The paths of the .cu files, from src.
std::vector<std::string> module_files();

/// The source of a module: a file, such as "cuda/reduce/norm_softmax.cu", for one element type.
std::string module_source(std::string_view file, ElementType type);

/// What to compile for a GPU of this capability: its own architecture, such as "sm_90a". If NVRTC
/// is too old to know that, it is the newest one below, such as "compute_90", whose PTX the driver
/// translates. Throws if there is none.
std::string architecture_for(int capability);

struct Compiled {
  /// Machine code, or PTX.
  std::string image;
  /// The compiler's warnings.
  std::string log;
};

/// The source may include any .cu, .cuh or parameters file, by its path from src.
Compiled run_nvrtc(const std::string& source, const std::string& architecture);

/// The same image, from the kernel cache if it is there.
std::string compile(const std::string& source, const std::string& architecture);

}  // namespace tenon::cuda
