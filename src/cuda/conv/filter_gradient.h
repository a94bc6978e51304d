#pragma once

#include <string>

#include "base/types.h"

namespace tenon::cuda {

/// Of filter_gradient_tiles.cu.
std::string filter_gradient_source(ElementType type, int filters, int gradient_piece_bytes,
                                   int image_piece_bytes);

}  // namespace tenon::cuda
