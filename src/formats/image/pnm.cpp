// The portable formats P1 to P6: a header of decimal numbers, and then samples as text or bytes.

#include "formats/image/readers.h"

namespace tenon::codecs {
namespace {

class Scanner {
 public:
  explicit Scanner(Bytes file) : rest_(file) {}

  std::uint8_t byte() {
    if (rest_.empty()) {
      fail_damaged("PNM", "it is cut short");
    }
    const std::uint8_t value = rest_[0];
    rest_ = rest_.subspan(1);
    return value;
  }

  /// Skips spaces and comments before it.
  int64_t digit() {
    std::uint8_t next = byte();
    for (bool in_comment = false; in_comment || next <= ' ' || next == '#'; next = byte()) {
      in_comment = (in_comment || next == '#') && next != '\n' && next != '\r';
    }
    if (!is_digit(next)) {
      fail_damaged("PNM", "it has other text where a number belongs");
    }
    return next - '0';
  }

  int64_t number() {
    constexpr int64_t beyond_any_use = int64_t{1} << 40;
    int64_t value = digit();
    while (!rest_.empty() && is_digit(rest_[0])) {
      value = std::min(value * 10 + (byte() - '0'), beyond_any_use);
    }
    return value;
  }

  int64_t binary_sample(int64_t most) {
    const int64_t high = most > 255 ? byte() : 0;
    return high * 256 + byte();
  }

 private:
  static bool is_digit(std::uint8_t letter) { return letter >= '0' && letter <= '9'; }

  Bytes rest_;
};

/// A set bit is black. In binary, each row starts a new byte.
void read_bitmap(Scanner& scanner, bool is_text, Tensor& pixels) {
  std::uint8_t* target = pixels.values<std::uint8_t>().data();
  std::uint8_t packed = 0;
  for (int64_t pixel = 0; pixel < pixels.size() / 3; ++pixel) {
    const int64_t bit = pixel % pixels.shape()[1] % 8;
    if (!is_text && bit == 0) {
      packed = scanner.byte();
    }
    const bool is_black = (is_text ? scanner.digit() : packed >> (7 - bit) & 1) != 0;
    target = std::fill_n(target, 3, is_black ? 0 : 255);
  }
}

}  // namespace

Tensor decode_pnm(Bytes file) {
  Scanner scanner(file.subspan(1));
  const int kind = scanner.byte() - '0';
  if (kind < 1 || kind > 6) {
    fail_damaged("PNM", "it does not start with one of P1 to P6");
  }
  const bool is_text = kind <= 3;
  const bool is_bitmap = kind % 3 == 1;
  const int64_t width = scanner.number();
  Tensor pixels = allocate_pixels(scanner.number(), width);
  const int64_t most = is_bitmap ? 1 : scanner.number();
  if (most < 1 || most > 65535 || scanner.byte() > ' ') {
    fail_damaged("PNM", "its header is damaged");
  }
  if (is_bitmap) {
    read_bitmap(scanner, is_text, pixels);
    return pixels;
  }
  const int64_t copies = kind % 3 == 0 ? 1 : 3;
  std::uint8_t* target = pixels.values<std::uint8_t>().data();
  for (int64_t index = 0; index < pixels.size(); index += copies) {
    const int64_t sample = is_text ? scanner.number() : scanner.binary_sample(most);
    std::fill_n(target + index, copies, to_eight_bits(sample, most));
  }
  return pixels;
}

}  // namespace tenon::codecs
