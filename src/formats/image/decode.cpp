#include <array>

#include "base/error.h"
#include "base/shape.h"
#include "formats/image/readers.h"

namespace tenon::codecs {

Reservation reserve_for_library(const Tensor& pixels, int64_t bytes_each) {
  return Reservation(checked_multiply(pixels.shape()[0] * pixels.shape()[1], bytes_each));
}

void fail_damaged(std::string_view format, std::string_view reason) {
  fail(ErrorCode::invalid_argument, "cannot decode the {} image: {}", format, reason);
}

Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels) {
  // A few bytes can claim any size, so one far past a camera's counts as damage.
  constexpr int64_t max_pixels = int64_t{1} << 28;
  if (height < 1 || width < 1 || height > max_pixels / width) {
    fail(ErrorCode::invalid_argument,
         "cannot decode an image of {} by {} pixels; it must have from 1 to {}", width, height,
         max_pixels);
  }
  return {ElementType::uint8, {height, width, channels}};
}

Tensor without_alpha(const Tensor& pixels) {
  Tensor result = allocate_pixels(pixels.shape()[0], pixels.shape()[1]);
  const std::uint8_t* source = pixels.values<std::uint8_t>().data();
  std::uint8_t* target = result.values<std::uint8_t>().data();
  for (int64_t pixel = 0; pixel < result.size() / 3; ++pixel) {
    std::copy_n(source + 4 * pixel, 3, target + 3 * pixel);
  }
  return result;
}

size_t Cursor::read(void* target, size_t count) {
  const Bytes rest = file.subspan(std::min<std::uint64_t>(position, file.size()));
  count = std::min(count, rest.size());
  std::copy_n(rest.begin(), count, static_cast<std::uint8_t*>(target));
  position += count;
  return count;
}

Tensor decode(Bytes file) {
  using namespace std::string_view_literals;
  struct Signature {
    std::string_view start;
    Tensor (*decode)(Bytes);
  };
  static constexpr auto signatures = std::to_array<Signature>({
      {"\xFF\xD8\xFF", decode_jpeg},
      {"\x89PNG", decode_png},
      {"RIFF", decode_webp},
      {"II", decode_tiff},
      {"MM", decode_tiff},
      {"\0\0\0\x0CjP  "sv, decode_jpeg2000},
      {"\xFF\x4F\xFF\x51", decode_jpeg2000},
      {"BM", decode_bmp},
      {"P", decode_pnm},
  });
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  for (const Signature& signature : signatures) {
    if (text.starts_with(signature.start)) {
      return signature.decode(file);
    }
  }
  fail(ErrorCode::invalid_argument,
       "its input is no BMP, JPEG, JPEG 2000, PNG, PNM, TIFF or WebP file");
}

}  // namespace tenon::codecs
