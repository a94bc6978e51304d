#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace tenon::cuda {

/// The name that the kernels' sources have for an element type.
std::string kernel_type_name(ElementType type);

/// The files of kernels/ that hold kernels.
std::vector<std::string> module_files();

/// The source of a module: a file of kernels/, such as "rows.cu", for one element type.
std::string module_source(std::string_view file, ElementType type);

/// Machine code for an architecture such as "sm_90a", from the kernel cache or else from NVRTC. The
/// source may include any file of kernels/.
std::string compile(const std::string& source, const std::string& architecture);

}  // namespace tenon::cuda
