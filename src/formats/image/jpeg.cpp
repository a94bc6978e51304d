// JPEG, through TurboJPEG.

#include "formats/image/readers.h"

namespace tenon::codecs {
namespace {

struct TurboJpeg {
  TurboJpeg() {
    const SharedLibrary library =
        load_codec("JPEG", "libturbojpeg.so.0", "libturbojpeg0, which Ubuntu calls libturbojpeg");
    library.bind(create, "tjInitDecompress");
    library.bind(destroy, "tjDestroy");
    library.bind(read_header, "tjDecompressHeader3");
    library.bind(decompress, "tjDecompress2");
    library.bind(message, "tjGetErrorStr2");
  }

  void* (*create)() = nullptr;
  int (*destroy)(void*) = nullptr;
  int (*read_header)(void*, const std::uint8_t*, unsigned long, int* width, int* height,
                     int* subsampling, int* color_space) = nullptr;
  int (*decompress)(void*, const std::uint8_t*, unsigned long, std::uint8_t* pixels, int width,
                    int pitch, int height, int format, int flags) = nullptr;
  char* (*message)(void*) = nullptr;
};

constexpr int first_ink_color_space = 3;
constexpr int rgb_format = 0;
constexpr int cmyk_format = 11;
/// The accurate transform; a stop at the first warning, such as a file that ends early; and a limit
/// on the scans of a progressive file.
constexpr int strict_flags = 4096 | 8192 | 32768;

}  // namespace

Tensor decode_jpeg(Bytes file) {
  static const TurboJpeg turbo;
  const std::unique_ptr<void, int (*)(void*)> decoder(turbo.create(), turbo.destroy);
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int color_space = 0;
  if (decoder == nullptr || turbo.read_header(decoder.get(), file.data(), file.size(), &width,
                                              &height, &subsampling, &color_space) != 0) {
    fail_damaged("JPEG", turbo.message(decoder.get()));
  }
  const bool has_inks = color_space >= first_ink_color_space;
  Tensor pixels = allocate_pixels(height, width, has_inks ? 4 : 3);
  const std::span<std::uint8_t> samples = pixels.values<std::uint8_t>();
  // A progressive file has all its coefficients in memory, in 16 bits each.
  const Reservation coefficients = reserve_for_library(pixels, 2 * pixels.shape()[2]);
  if (turbo.decompress(decoder.get(), file.data(), file.size(), samples.data(), width, 0, height,
                       has_inks ? cmyk_format : rgb_format, strict_flags) != 0) {
    fail_damaged("JPEG", turbo.message(decoder.get()));
  }
  if (!has_inks) {
    return pixels;
  }
  // The inks are stored inverted, so each is a colour, and the fourth dims the others.
  for (size_t pixel = 0; pixel < samples.size(); pixel += 4) {
    for (std::uint8_t& color : samples.subspan(pixel, 3)) {
      color = to_eight_bits(color * samples[pixel + 3], 255 * 255);
    }
  }
  return without_alpha(pixels);
}

}  // namespace tenon::codecs
