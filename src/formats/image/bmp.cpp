// BMP without compression: a header, perhaps a palette or bit masks, and padded rows of pixels.

#include <array>
#include <bit>

#include "base/shape.h"
#include "formats/image/readers.h"

namespace tenon::codecs {
namespace {

constexpr int64_t file_header_bytes = 14;
constexpr int64_t oldest_header_bytes = 12;

std::uint32_t little_endian(Bytes file, int64_t offset, int64_t bytes) {
  if (offset + bytes > std::ssize(file)) {
    fail_damaged("BMP", "it is cut short");
  }
  std::uint32_t value = 0;
  for (int64_t index = bytes - 1; index >= 0; --index) {
    value = value << 8 | file[offset + index];
  }
  return value;
}

struct Header {
  int64_t width = 0;
  /// Negative if the top row comes first.
  int64_t height = 0;
  int64_t bits = 0;
  int64_t first_row = 0;
  int64_t palette = 0;
  int64_t palette_entry_bytes = 4;
  /// Where red, green and blue lie in a pixel or a palette's entry.
  std::array<std::uint32_t, 3> masks = {0xFF0000, 0xFF00, 0xFF};
};

Header read_header(Bytes file) {
  constexpr std::uint32_t has_masks = 3;
  Header header;
  const int64_t size = little_endian(file, file_header_bytes, 4);
  header.first_row = little_endian(file, 10, 4);
  header.palette = file_header_bytes + size;
  if (size == oldest_header_bytes) {
    header.width = little_endian(file, 18, 2);
    header.height = little_endian(file, 20, 2);
    header.bits = little_endian(file, 24, 2);
    header.palette_entry_bytes = 3;
    return header;
  }
  header.width = static_cast<std::int32_t>(little_endian(file, 18, 4));
  header.height = static_cast<std::int32_t>(little_endian(file, 22, 4));
  header.bits = little_endian(file, 28, 2);
  const std::uint32_t compression = little_endian(file, 30, 4);
  if (compression == has_masks && header.bits >= 16) {
    header.masks = {little_endian(file, 54, 4), little_endian(file, 58, 4),
                    little_endian(file, 62, 4)};
  } else if (compression != 0) {
    fail_damaged("BMP", "it is compressed, which is not supported");
  } else if (header.bits == 16) {
    header.masks = {0x7C00, 0x3E0, 0x1F};
  }
  return header;
}

std::uint32_t color_at(Bytes file, const Header& header, int64_t row_start, int64_t column) {
  const int64_t bit = column * header.bits;
  const std::uint32_t stored = little_endian(file, row_start + bit / 8, ceil_div(header.bits, 8));
  if (header.bits > 8) {
    return stored;
  }
  const int64_t index = stored >> (8 - header.bits - bit % 8) & ((1 << header.bits) - 1);
  const int64_t entry = header.palette + index * header.palette_entry_bytes;
  if (entry + 3 > header.first_row) {
    fail_damaged("BMP", "a pixel's colour is not in its palette");
  }
  return little_endian(file, entry, 3);
}

}  // namespace

Tensor decode_bmp(Bytes file) {
  const Header header = read_header(file);
  constexpr std::array known_bits = {1, 2, 4, 8, 16, 24, 32};
  if (std::ranges::count(known_bits, header.bits) == 0 || std::ranges::count(header.masks, 0) > 0) {
    fail_damaged("BMP", "its header is damaged");
  }
  const int64_t height = std::abs(header.height);
  Tensor pixels = allocate_pixels(height, header.width);
  const int64_t row_bytes = round_up(header.width * header.bits, 32) / 8;
  std::uint8_t* target = pixels.values<std::uint8_t>().data();
  for (int64_t y = 0; y < height; ++y) {
    const int64_t row = header.height < 0 ? y : height - 1 - y;
    for (int64_t x = 0; x < header.width; ++x) {
      const std::uint32_t color = color_at(file, header, header.first_row + row * row_bytes, x);
      for (const std::uint32_t mask : header.masks) {
        const int shift = std::countr_zero(mask);
        *target++ = to_eight_bits((color & mask) >> shift, mask >> shift);
      }
    }
  }
  return pixels;
}

}  // namespace tenon::codecs
