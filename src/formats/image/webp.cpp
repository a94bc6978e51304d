// WebP, through libwebp.

#include "formats/image/readers.h"

#ifdef TENON_HAS_WEBP
#include <webp/decode.h>
#endif

namespace tenon::codecs {

#ifdef TENON_HAS_WEBP
namespace {

struct LibWebp {
  SharedLibrary library = load_codec("WebP", "libwebp.so.7", "libwebp7");
  TENON_CODEC_FUNCTION(WebPGetInfo);
  TENON_CODEC_FUNCTION(WebPDecodeRGBInto);
};

}  // namespace

Tensor decode_webp(Bytes file) {
  static const LibWebp webp;
  int width = 0;
  int height = 0;
  if (webp.WebPGetInfo(file.data(), file.size(), &width, &height) == 0) {
    fail_damaged("WebP", "its header is damaged");
  }
  Tensor pixels = allocate_pixels(height, width);
  // A lossless file is decoded whole, in 32 bits a pixel.
  const Reservation argb = reserve_for_library(pixels, 4);
  if (webp.WebPDecodeRGBInto(file.data(), file.size(), pixels.values<std::uint8_t>().data(),
                             pixels.byte_size(), 3 * width) == nullptr) {
    fail_damaged("WebP", "it is damaged, or an animation");
  }
  return pixels;
}
#else
Tensor decode_webp(Bytes /*file*/) {
  fail_unbuilt("WebP", "libwebp-dev");
}
#endif

}  // namespace tenon::codecs
