#pragma once

#include <cstdint>
#include <span>

#include "tenon/tensor.h"

namespace tenon::codecs {

using Bytes = std::span<const std::uint8_t>;

/// A BMP, JPEG, JPEG 2000, PNG, PNM, TIFF or WebP file as uint8 [height, width, 3], in the order
/// red, green, blue. Alpha, gamma and colour profiles are ignored. Throws if the file is damaged or
/// its format's library is not installed.
Tensor decode(Bytes file);

}  // namespace tenon::codecs
