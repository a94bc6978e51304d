// TIFF, through libtiff 4.5 or later, the first that reports errors without global state.

#include <array>
#include <cstdarg>
#include <cstdio>

#include "formats/image/readers.h"

namespace tenon::codecs {
namespace {

using Message = std::array<char, 200>;
using Handler = int (*)(void* tiff, void* user, const char* module, const char* format, va_list);
using Transfer = std::ptrdiff_t (*)(void* user, void* bytes, std::ptrdiff_t count);

struct LibTiff {
  LibTiff() {
    const SharedLibrary library =
        load_codec("TIFF", "libtiff.so.6", "libtiff6, which Ubuntu has from 24.04 on");
    library.bind(create_options, "TIFFOpenOptionsAlloc");
    library.bind(free_options, "TIFFOpenOptionsFree");
    library.bind(on_error, "TIFFOpenOptionsSetErrorHandlerExtR");
    library.bind(on_warning, "TIFFOpenOptionsSetWarningHandlerExtR");
    library.bind(open, "TIFFClientOpenExt");
    library.bind(close, "TIFFClose");
    library.bind(get_field, "TIFFGetField");
    library.bind(set_field, "TIFFSetField");
    library.bind(read, "TIFFReadRGBAImageOriented");
  }

  void* (*create_options)() = nullptr;
  void (*free_options)(void*) = nullptr;
  void (*on_error)(void* options, Handler, void* user) = nullptr;
  void (*on_warning)(void* options, Handler, void* user) = nullptr;
  void* (*open)(const char* name, const char* mode, void* user, Transfer read, Transfer write,
                std::uint64_t (*seek)(void*, std::uint64_t, int), int (*close)(void*),
                std::uint64_t (*size)(void*), void* map, void* unmap, void* options) = nullptr;
  void (*close)(void*) = nullptr;
  int (*get_field)(void*, std::uint32_t tag, ...) = nullptr;
  int (*set_field)(void*, std::uint32_t tag, ...) = nullptr;
  int (*read)(void*, std::uint32_t width, std::uint32_t height, std::uint32_t* pixels,
              int orientation, int stop_on_error) = nullptr;
};

constexpr std::uint32_t width_tag = 256;
constexpr std::uint32_t height_tag = 257;
constexpr std::uint32_t extra_samples_tag = 338;
constexpr int from_top_left = 1;

/// Returning 1 keeps libtiff from printing the message.
int keep_message(void* /*tiff*/, void* user, const char* /*module*/, const char* format,
                 va_list arguments) {
  if (auto* message = static_cast<Message*>(user); message != nullptr) {
    std::vsnprintf(message->data(), message->size(), format, arguments);
  }
  return 1;
}

std::ptrdiff_t read_bytes(void* user, void* bytes, std::ptrdiff_t count) {
  return static_cast<std::ptrdiff_t>(static_cast<Cursor*>(user)->read(bytes, count));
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
void ignore_alpha(const LibTiff& tiff, void* image) {
  constexpr std::uint16_t premultiplied = 1;
  std::uint16_t count = 0;
  const std::uint16_t* kinds = nullptr;
  if (tiff.get_field(image, extra_samples_tag, &count, &kinds) != 0 && count == 1) {
    tiff.set_field(image, extra_samples_tag, 1, &premultiplied);
  }
}

}  // namespace

Tensor decode_tiff(Bytes file) {
  static const LibTiff tiff;
  Message message{"it is damaged"};
  Cursor cursor{file};
  const std::unique_ptr<void, void (*)(void*)> options(tiff.create_options(), tiff.free_options);
  if (options == nullptr) {
    throw std::bad_alloc();
  }
  tiff.on_error(options.get(), keep_message, &message);
  tiff.on_warning(options.get(), keep_message, nullptr);
  const Transfer refuse_writing = [](void*, void*, std::ptrdiff_t) { return std::ptrdiff_t{-1}; };
  const auto close_nothing = [](void*) { return 0; };
  const std::unique_ptr<void, void (*)(void*)> image(
      tiff.open("input", "rm", &cursor, read_bytes, refuse_writing, seek, close_nothing, file_size,
                nullptr, nullptr, options.get()),
      tiff.close);
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  if (image == nullptr || tiff.get_field(image.get(), width_tag, &width) == 0 ||
      tiff.get_field(image.get(), height_tag, &height) == 0) {
    fail_damaged("TIFF", message.data());
  }
  ignore_alpha(tiff, image.get());
  Tensor pixels = allocate_pixels(height, width);
  CountedVector<std::uint32_t> packed(pixels.size() / 3);
  // One strip may be the whole image, with four samples of 16 bits.
  const Reservation strip = reserve_for_library(pixels, 8);
  if (tiff.read(image.get(), width, height, packed.data(), from_top_left, 1) == 0) {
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

}  // namespace tenon::codecs
