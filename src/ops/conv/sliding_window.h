#pragma once

// The attributes that Conv and the pooling operators share: strides, dilations, pads, auto_pad and
// ceil_mode. Images are [batch, channels, spatial...].

#include "ops/framework/inference.h"

namespace tenon {

/// Makes an AveragePool with `count_include_pad` divide by its whole window, wherever that stands.
inline constexpr std::string_view counts_overhang_attribute = "counts_overhang";

/// Throws unless the first input has a batch, channels and at least one spatial axis.
void require_image(const Inference& inference);

/// Whether a window may be larger than its padded image, as a pool's may.
enum class Overhang : std::uint8_t { refused, allowed };

/// The shape of the result of sliding a window of size `kernel` over `image`.
Dims windowed_shape(const Attributes& attributes, const Dims& image, const Integers& kernel,
                    const Dim& channels, Overhang overhang = Overhang::refused);

/// The window, with `auto_pad` worked out for this image.
Window window_of(const Attributes& attributes, const Shape& image, const Integers& kernel);

/// For a size that is worked back from a number of windows.
inline Dim as_size(const Dim& size) {
  if (size.is_constant() && size.value() < 0) {
    reject("its result would have a size of {}", size.value());
  }
  return size.is_nonnegative() ? size : Dim::unknown_size();
}

}  // namespace tenon
