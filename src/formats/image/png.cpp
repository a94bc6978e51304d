// PNG, through libpng's simplified interface.

#include "formats/image/readers.h"

#ifdef TENON_HAS_PNG
#include <png.h>
#endif

namespace tenon::codecs {

#ifdef TENON_HAS_PNG
namespace {

struct LibPng {
  SharedLibrary library = load_codec("PNG", "libpng16.so.16", "libpng16-16");
  TENON_CODEC_FUNCTION(png_image_begin_read_from_memory);
  TENON_CODEC_FUNCTION(png_image_finish_read);
  TENON_CODEC_FUNCTION(png_image_free);
};

/// This interface always corrects for a stated gamma, and models expect the samples as stored.
CountedVector<std::uint8_t> without_gamma(Bytes file) {
  constexpr size_t signature_bytes = 8;
  constexpr size_t frame_bytes = 12;
  CountedVector<std::uint8_t> result(file.begin(), file.end());
  for (size_t start = signature_bytes; start + frame_bytes <= file.size();) {
    size_t length = 0;
    for (const std::uint8_t byte : file.subspan(start, 4)) {
      length = length * 256 + byte;
    }
    const size_t end = std::min(start + frame_bytes + length, file.size());
    if (std::ranges::equal(file.subspan(start + 4, 4), std::string_view("gAMA"))) {
      result.erase(result.begin() + start, result.begin() + end);
      break;
    }
    start = end;
  }
  return result;
}

}  // namespace

Tensor decode_png(Bytes file) {
  static const LibPng png;
  const CountedVector<std::uint8_t> bytes = without_gamma(file);
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_image*)> owner(&image, png.png_image_free);
  if (png.png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()) == 0) {
    fail_damaged("PNG", image.message);
  }
  image.format = PNG_FORMAT_RGBA;
  // Otherwise samples of 16 bits count as linear light, and get a gamma curve.
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Tensor pixels = allocate_pixels(image.height, image.width, 4);
  if (png.png_image_finish_read(&image, nullptr, pixels.data(), 0, nullptr) == 0) {
    fail_damaged("PNG", image.message);
  }
  return without_alpha(pixels);
}
#else
Tensor decode_png(Bytes /*file*/) {
  fail_unbuilt("PNG", "libpng-dev");
}
#endif

}  // namespace tenon::codecs
