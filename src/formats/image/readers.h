#pragma once

// The readers of each format, and what they share. Compressed formats go to the system's libraries,
// which are loaded on first use. A build that lacks the headers of one refuses its format.

#include <string_view>

#include "base/memory/memory_budget.h"
#include "base/types.h"
#include "formats/codec_library.h"
#include "formats/image/decode.h"

namespace tenon::codecs {

Tensor decode_bmp(Bytes file);
Tensor decode_jpeg(Bytes file);
Tensor decode_jpeg2000(Bytes file);
Tensor decode_png(Bytes file);
Tensor decode_pnm(Bytes file);
Tensor decode_tiff(Bytes file);
Tensor decode_webp(Bytes file);

/// Counts what a library allocates for itself: at most this many bytes for each pixel of an image.
Reservation reserve_for_library(const Tensor& pixels, int64_t bytes_each);

[[noreturn]] void fail_damaged(std::string_view format, std::string_view reason);

/// An uninitialised [height, width, channels]. Throws for a size that is absurd.
Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels = 3);

/// The first three of four channels.
Tensor without_alpha(const Tensor& pixels);

/// A sample from 0 to `most`, as one from 0 to 255.
inline std::uint8_t to_eight_bits(int64_t sample, int64_t most) {
  return static_cast<std::uint8_t>((std::clamp<int64_t>(sample, 0, most) * 255 + most / 2) / most);
}

/// A file in memory, for libraries that read through callbacks.
struct Cursor {
  Bytes file;
  std::uint64_t position = 0;

  /// Returns how many bytes there were.
  size_t read(void* target, size_t count);
};

}  // namespace tenon::codecs
