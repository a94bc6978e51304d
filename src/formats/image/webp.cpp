// WebP, through libwebp.

#include "formats/image/readers.h"

namespace tenon::codecs {
namespace {

struct LibWebp {
  LibWebp() {
    const SharedLibrary library = load_codec("WebP", "libwebp.so.7", "libwebp7");
    library.bind(read_header, "WebPGetInfo");
    library.bind(decode, "WebPDecodeRGBInto");
  }

  int (*read_header)(const std::uint8_t*, size_t, int* width, int* height) = nullptr;
  void* (*decode)(const std::uint8_t*, size_t, void* pixels, size_t bytes, int stride) = nullptr;
};

}  // namespace

Tensor decode_webp(Bytes file) {
  static const LibWebp webp;
  int width = 0;
  int height = 0;
  if (webp.read_header(file.data(), file.size(), &width, &height) == 0) {
    fail_damaged("WebP", "its header is damaged");
  }
  Tensor pixels = allocate_pixels(height, width);
  // A lossless file is decoded whole, in 32 bits a pixel.
  const Reservation argb = reserve_for_library(pixels, 4);
  if (webp.decode(file.data(), file.size(), pixels.data(), pixels.byte_size(), 3 * width) ==
      nullptr) {
    fail_damaged("WebP", "it is damaged, or an animation");
  }
  return pixels;
}

}  // namespace tenon::codecs
