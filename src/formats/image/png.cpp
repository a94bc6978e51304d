// PNG, through libpng's simplified interface.

#include <array>

#include "formats/image/readers.h"

namespace tenon::codecs {
namespace {

/// libpng's png_image.
struct PngImage {
  void* opaque = nullptr;
  std::uint32_t version = 1;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint32_t format = 0;
  std::uint32_t flags = 0;
  std::uint32_t colormap_entries = 0;
  std::uint32_t warning_or_error = 0;
  std::array<char, 64> message{};
};

struct LibPng {
  LibPng() {
    const SharedLibrary library = load_codec("PNG", "libpng16.so.16", "libpng16-16");
    library.bind(begin, "png_image_begin_read_from_memory");
    library.bind(finish, "png_image_finish_read");
    library.bind(release, "png_image_free");
  }

  int (*begin)(PngImage*, const void*, size_t) = nullptr;
  int (*finish)(PngImage*, const void* background, void* pixels, std::int32_t stride,
                void* colormap) = nullptr;
  void (*release)(PngImage*) = nullptr;
};

constexpr std::uint32_t rgba_format = 3;
/// Otherwise samples of 16 bits count as linear light, and get a gamma curve.
constexpr std::uint32_t wide_samples_are_srgb = 4;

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
  PngImage image;
  const std::unique_ptr<PngImage, void (*)(PngImage*)> owner(&image, png.release);
  if (png.begin(&image, bytes.data(), bytes.size()) == 0) {
    fail_damaged("PNG", image.message.data());
  }
  image.format = rgba_format;
  image.flags |= wide_samples_are_srgb;
  Tensor pixels = allocate_pixels(image.height, image.width, 4);
  if (png.finish(&image, nullptr, pixels.data(), 0, nullptr) == 0) {
    fail_damaged("PNG", image.message.data());
  }
  return without_alpha(pixels);
}

}  // namespace tenon::codecs
