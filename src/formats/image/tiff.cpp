// TIFF, through libtiff 4.5 or later, the first that reports errors without global state.

#include <array>
#include <cstdarg>
#include <cstdio>

#include "formats/image/readers.h"

#ifdef TENON_HAS_TIFF
#include <tiffio.h>
#endif

namespace tenon::codecs {

#if defined(TENON_HAS_TIFF) && TIFFLIB_VERSION >= 20221213
namespace {

using Message = std::array<char, 200>;

struct LibTiff {
  SharedLibrary library =
      load_codec("TIFF", "libtiff.so.6", "libtiff6, which Ubuntu has from 24.04 on");
  TENON_CODEC_FUNCTION(TIFFOpenOptionsAlloc);
  TENON_CODEC_FUNCTION(TIFFOpenOptionsFree);
  TENON_CODEC_FUNCTION(TIFFOpenOptionsSetErrorHandlerExtR);
  TENON_CODEC_FUNCTION(TIFFOpenOptionsSetWarningHandlerExtR);
  TENON_CODEC_FUNCTION(TIFFClientOpenExt);
  TENON_CODEC_FUNCTION(TIFFClose);
  TENON_CODEC_FUNCTION(TIFFGetField);
  TENON_CODEC_FUNCTION(TIFFSetField);
  TENON_CODEC_FUNCTION(TIFFReadRGBAImageOriented);
};

/// Returning 1 keeps libtiff from printing the message.
int keep_message(TIFF* /*tiff*/, void* user, const char* /*module*/, const char* format,
                 va_list arguments) {
  if (auto* message = static_cast<Message*>(user); message != nullptr) {
    std::vsnprintf(message->data(), message->size(), format, arguments);
  }
  return 1;
}

tmsize_t read_bytes(void* user, void* bytes, tmsize_t count) {
  return static_cast<tmsize_t>(static_cast<Cursor*>(user)->read(bytes, count));
}

std::uint64_t file_size(void* user) {
  return static_cast<Cursor*>(user)->file.size();
}

std::uint64_t seek(void* user, std::uint64_t offset, int whence) {
  std::uint64_t& position = static_cast<Cursor*>(user)->position;
  if (whence != SEEK_CUR) {
    position = whence == SEEK_END ? file_size(user) : 0;
  }
  return position += offset;
}

/// libtiff multiplies the colours by an alpha channel, unless it believes that they already are.
void ignore_alpha(const LibTiff& tiff, TIFF* image) {
  constexpr std::uint16_t premultiplied = EXTRASAMPLE_ASSOCALPHA;
  std::uint16_t count = 0;
  const std::uint16_t* kinds = nullptr;
  if (tiff.TIFFGetField(image, TIFFTAG_EXTRASAMPLES, &count, &kinds) != 0 && count == 1) {
    tiff.TIFFSetField(image, TIFFTAG_EXTRASAMPLES, 1, &premultiplied);
  }
}

}  // namespace

Tensor decode_tiff(Bytes file) {
  static const LibTiff tiff;
  Message message{"it is damaged"};
  Cursor cursor{file};
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
      tiff.TIFFOpenOptionsAlloc(), tiff.TIFFOpenOptionsFree);
  if (options == nullptr) {
    throw std::bad_alloc();
  }
  tiff.TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_message, &message);
  tiff.TIFFOpenOptionsSetWarningHandlerExtR(options.get(), keep_message, nullptr);
  const auto refuse_writing = [](void*, void*, tmsize_t) { return tmsize_t{-1}; };
  const auto close_nothing = [](void*) { return 0; };
  const std::unique_ptr<TIFF, void (*)(TIFF*)> image(
      tiff.TIFFClientOpenExt("input", "rm", &cursor, read_bytes, refuse_writing, seek,
                             close_nothing, file_size, nullptr, nullptr, options.get()),
      tiff.TIFFClose);
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  if (image == nullptr || tiff.TIFFGetField(image.get(), TIFFTAG_IMAGEWIDTH, &width) == 0 ||
      tiff.TIFFGetField(image.get(), TIFFTAG_IMAGELENGTH, &height) == 0) {
    fail_damaged("TIFF", message.data());
  }
  ignore_alpha(tiff, image.get());
  Tensor pixels = allocate_pixels(height, width);
  CountedVector<std::uint32_t> packed(pixels.size() / 3);
  // One strip may be the whole image, with four samples of 16 bits.
  const Reservation strip = reserve_for_library(pixels, 8);
  if (tiff.TIFFReadRGBAImageOriented(image.get(), width, height, packed.data(), ORIENTATION_TOPLEFT,
                                     1) == 0) {
    fail_damaged("TIFF", message.data());
  }
  std::uint8_t* target = pixels.values<std::uint8_t>().data();
  for (const std::uint32_t pixel : packed) {
    for (const int shift : {0, 8, 16}) {
      *target++ = static_cast<std::uint8_t>(pixel >> shift);
    }
  }
  return pixels;
}
#else
Tensor decode_tiff(Bytes /*file*/) {
  fail_unbuilt("TIFF", "libtiff-dev, 4.5 or later");
}
#endif

}  // namespace tenon::codecs
