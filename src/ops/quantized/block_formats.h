#pragma once

// The GGUF layouts of DequantizePacked. Each is a function from a block and a position in it to
// that element's value.

#include <cstdint>
#include <string_view>

namespace tenon {

/// Offsets count bytes.
struct PackedBlock {
  const std::uint8_t* bytes;

  /// Number `index` in a stream of numbers of `bits` bits, at most 16, that starts from the lowest.
  int field(int offset, int bits, int index = 0) const;
  /// Number `index` where each `width` bytes hold several runs of `width` numbers: the first run in
  /// their lowest `bits` bits, and so on.
  int plane(int offset, int bits, int width, int index) const;
  int signed_byte(int offset) const { return static_cast<std::int8_t>(bytes[offset]); }
  float half(int offset) const;
};

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  float (*element)(PackedBlock block, int index);
};

/// Null for an unknown name.
const BlockFormat* find_block_format(std::string_view name);

}  // namespace tenon
