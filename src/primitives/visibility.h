#pragma once

// Which keys a query of the Attention primitive sees, for the kernels that run on the host.

#include <vector>

#include "primitives/primitive.h"
#include "primitives/range_fault.h"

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
  /// The blocks of keys that a query's layout lists. Throws if the lists are out of range.
  std::span<const std::int32_t> listed_blocks(int64_t batch, int64_t head, int64_t query) const;

  /// Copies one key head's new keys and values into place, if there are any.
  void append(int64_t batch, int64_t key_head) const;

 private:
  const Attention& attention_;
  const Operation& operation_;
  Addresses addresses_;
  const std::int32_t* block_rows_;
  std::vector<Sequence> sequences_;
};

/// Whether a row with this total weight gives zeros, where dividing would give NaN.
bool gives_zeros(const Attention& attention, const Operation& operation, double total);

}  // namespace tenon
