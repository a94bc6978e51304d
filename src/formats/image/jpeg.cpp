// JPEG, through TurboJPEG.

#include "formats/image/readers.h"

#ifdef TENON_HAS_TURBOJPEG
#include <turbojpeg.h>
#endif

namespace tenon::codecs {

#ifdef TENON_HAS_TURBOJPEG
namespace {

struct TurboJpeg {
  SharedLibrary library =
      load_codec("JPEG", "libturbojpeg.so.0", "libturbojpeg0, which Ubuntu calls libturbojpeg");
  TENON_CODEC_FUNCTION(tjInitDecompress);
  TENON_CODEC_FUNCTION(tjDestroy);
  TENON_CODEC_FUNCTION(tjDecompressHeader3);
  TENON_CODEC_FUNCTION(tjDecompress2);
  TENON_CODEC_FUNCTION(tjGetErrorStr2);
};

/// The accurate transform; a stop at the first warning, such as a file that ends early; and a limit
/// on the scans of a progressive file.
constexpr int strict_flags = TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS;

}  // namespace

Tensor decode_jpeg(Bytes file) {
  static const TurboJpeg turbo;
  const std::unique_ptr<void, int (*)(void*)> decoder(turbo.tjInitDecompress(), turbo.tjDestroy);
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int color_space = 0;
  if (decoder == nullptr ||
      turbo.tjDecompressHeader3(decoder.get(), file.data(), file.size(), &width, &height,
                                &subsampling, &color_space) != 0) {
    fail_damaged("JPEG", turbo.tjGetErrorStr2(decoder.get()));
  }
  const bool has_inks = color_space == TJCS_CMYK || color_space == TJCS_YCCK;
  Tensor pixels = allocate_pixels(height, width, has_inks ? 4 : 3);
  const std::span<std::uint8_t> samples = pixels.values<std::uint8_t>();
  // A progressive file has all its coefficients in memory, in 16 bits each.
  const Reservation coefficients = reserve_for_library(pixels, 2 * pixels.shape()[2]);
  if (turbo.tjDecompress2(decoder.get(), file.data(), file.size(), samples.data(), width, 0, height,
                          has_inks ? TJPF_CMYK : TJPF_RGB, strict_flags) != 0) {
    fail_damaged("JPEG", turbo.tjGetErrorStr2(decoder.get()));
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
#else
Tensor decode_jpeg(Bytes /*file*/) {
  fail_unbuilt("JPEG", "libturbojpeg0-dev");
}
#endif

}  // namespace tenon::codecs
