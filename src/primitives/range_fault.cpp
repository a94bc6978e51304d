#include "primitives/range_fault.h"

#include "base/error.h"
#include "primitives/primitive.h"

namespace tenon {

void fail_range(const RangeFault& fault) {
  constexpr ErrorCode code = ErrorCode::invalid_argument;
  const auto [kind, number, limit] = fault;
  switch (kind) {
    case RangeFault::Kind::key_length:
      fail(code, "a row's length is {}, and the keys, the cache and the total length allow 0 to {}",
           number, limit);
    case RangeFault::Kind::query_length:
      fail(code, "a row has {} new tokens, and can have 0 to {}", number, limit);
    case RangeFault::Kind::block_offset:
      fail(code, "block_row_indices holds {}, but must rise from 0 to at most {}", number, limit);
    case RangeFault::Kind::block_column:
      fail(code, "block_col_indices holds {}, and there are {} blocks", number, limit);
    case RangeFault::Kind::sequence_length:
      fail(code, "a sequence length is {}, and the input has {} steps", number, limit);
    case RangeFault::Kind::position:
      fail(code, "a token is at position {}, and the rotary tables have {} rows", number, limit);
    case RangeFault::Kind::region_image:
      fail(code, "a region lies in image {} of a batch of {}", number, limit);
    case RangeFault::Kind::region_corner:
      fail(code, "region {} has the coordinate nan, or one beyond {}", number, limit);
    default:
      fail_index(number, limit);
  }
}

}  // namespace tenon
