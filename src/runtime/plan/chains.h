#pragma once

#include "runtime/plan/plan.h"

namespace tenon {

/// Finds the operations of a recording that hand their output straight on to the next one, so that
/// a device can do several in one step.
class Chains {
 public:
  /// The last two have an entry for each buffer.
  Chains(std::span<const PlannedOperation> operations, std::span<const int64_t> buffer_bytes,
         std::vector<bool> is_in_arena);

  /// At least that operation itself. It is valid until the next call.
  std::span<const Link> starting_at(size_t index);

 private:
  std::optional<size_t> linked_input(const PlannedOperation& maker,
                                     const PlannedOperation& reader) const;

  std::span<const PlannedOperation> operations_;
  std::span<const int64_t> buffer_bytes_;
  std::vector<bool> is_in_arena_;
  /// By buffer: how many operands lie in it.
  std::vector<int> uses_;
  std::vector<Link> chain_;
};

}  // namespace tenon
