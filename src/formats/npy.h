#pragma once

#include <string_view>

#include "tenon/tensor.h"

namespace tenon {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// From the bytes of a .npy file.
Tensor parse_npy(std::string_view bytes);

}  // namespace tenon
