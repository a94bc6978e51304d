#pragma once

#include <filesystem>

#include "tenon/export.h"
#include "tenon/tensor.h"

namespace tenon {

/// Reads a NumPy `.npy` file of numbers or booleans, in either byte order and either axis order.
TENON_API Tensor read_npy(const std::filesystem::path& path);

/// Writes a `.npy` file. It appears whole or not at all, so a failure leaves an old file as it was.
TENON_API void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace tenon
