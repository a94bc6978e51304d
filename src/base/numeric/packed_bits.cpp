#include "base/numeric/packed_bits.h"

#include "base/shape.h"

namespace tenon {

int64_t packed_size(ElementType type, const Shape& shape) {
  return checked_add(checked_multiply(element_count(shape), bits_of(type)), 7) / 8;
}

Tensor unpack_bits(ElementType type, const Shape& shape, std::string_view bytes) {
  Tensor tensor(type, shape);
  auto* codes = static_cast<std::uint8_t*>(tensor.data());
  const int bits = bits_of(type);
  const char* next = bytes.data();
  unsigned pending = 0;
  int pending_bits = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (pending_bits < bits) {
      pending |= unsigned{static_cast<std::uint8_t>(*next++)} << pending_bits;
      pending_bits += 8;
    }
    codes[i] = static_cast<std::uint8_t>(pending & ((1U << bits) - 1));
    pending >>= bits;
    pending_bits -= bits;
  }
  return tensor;
}

std::string pack_bits(const Tensor& tensor) {
  BitPacker packer;
  const std::string full = packer.add(tensor);
  return full + packer.finish();
}

std::string BitPacker::add(const Tensor& piece) {
  const int bits = bits_of(piece.type());
  std::string packed;
  for (const std::uint8_t code :
       std::span(static_cast<const std::uint8_t*>(piece.data()), piece.size())) {
    pending_ |= (code & ((1U << bits) - 1)) << pending_bits_;
    pending_bits_ += bits;
    if (pending_bits_ >= 8) {
      packed += static_cast<char>(pending_);
      pending_ >>= 8;
      pending_bits_ -= 8;
    }
  }
  return packed;
}

std::string BitPacker::finish() const {
  return std::string(pending_bits_ > 0 ? 1 : 0, static_cast<char>(pending_));
}

}  // namespace tenon
