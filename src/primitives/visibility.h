#pragma once

// Which keys a query of the Attention primitive sees, for the kernels that run on the host.

#include <vector>

#include "primitives/primitive.h"

namespace tenon {

/// The keys from `begin` up to `end`.
struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;
};

/// One row of the batch.
struct Sequence {
  int64_t keys = 0;
  /// The queries that are not padding.
  int64_t queries = 0;
  int64_t first_position = 0;
};

class Visibility {
 public:
  /// Throws if a length is out of range.
  Visibility(const Attention& attention, const Operation& operation, Addresses addresses);

  const Sequence& sequence(int64_t batch) const { return sequences_[batch]; }
  /// What the row's length, causality and the window leave. It may be empty.
  KeyRange range(int64_t batch, int64_t query) const;

  bool is_sparse() const { return block_rows_ != nullptr; }
  /// Sets marks[j] for each block of keys j that a query's layout lists, if `marks` is that long.
  /// Throws if the lists are out of range.
  void mark_blocks(int64_t batch, int64_t head, int64_t query, std::span<char> marks) const;

  /// Copies one key head's new keys and values into place, if there are any.
  void append(int64_t batch, int64_t key_head) const;

 private:
  const Attention& attention_;
  const Operation& operation_;
  Addresses addresses_;
  const std::int32_t* block_rows_;
  std::vector<Sequence> sequences_;
};

/// A number that a step read from a tensor, and found out of range.
struct RangeFault {
  enum class Kind : std::uint8_t { index, key_length, query_length, block_offset, block_column };

  Kind kind = Kind::index;
  int64_t number = 0;
  int64_t limit = 0;
};

[[noreturn]] void fail_range(const RangeFault& fault);

}  // namespace tenon
