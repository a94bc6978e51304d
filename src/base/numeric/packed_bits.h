#pragma once

// Elements of less than a byte. A Tensor gives each a byte. A file, and ONNX Runtime's C ABI, pack
// them into a stream of bits that starts from the lowest.

#include <string>
#include <string_view>

#include "base/types.h"
#include "tenon/tensor.h"

namespace tenon {

/// The bytes of the packed form, for numbers of any width.
int64_t packed_size(ElementType type, const Shape& shape);

/// `bytes` must have packed_size().
Tensor unpack_bits(ElementType type, const Shape& shape, std::string_view bytes);
std::string pack_bits(const Tensor& tensor);

/// Packs a tensor that comes in pieces.
class BitPacker {
 public:
  /// Returns the bytes that are full by now.
  std::string add(const Tensor& piece);
  /// The last byte, if it is only partly filled.
  std::string finish() const;

 private:
  unsigned pending_ = 0;
  int pending_bits_ = 0;
};

}  // namespace tenon
