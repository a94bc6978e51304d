#pragma once

#include <cstdint>

namespace tenon {

/// A number that a step read from a tensor, and found out of range.
struct RangeFault {
  enum class Kind : std::uint8_t {
    index,
    key_length,
    query_length,
    block_offset,
    block_column,
    sequence_length,
    position,
    region_image,
    region_corner,
  };

  Kind kind = Kind::index;
  std::int64_t number = 0;
  std::int64_t limit = 0;
};

[[noreturn]] void fail_range(const RangeFault& fault);

}  // namespace tenon
