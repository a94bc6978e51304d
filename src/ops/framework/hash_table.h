#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "base/types.h"

namespace tenon {

/// The position of what is not in a table.
inline constexpr int64_t absent = -1;

/// A hash table from 64-bit codes to positions. It lies in one block, so that a search touches one
/// cache line as a rule, and it never grows.
class HashTable {
 public:
  struct Slot {
    int64_t code = 0;
    int64_t position = absent;
  };

  /// At most a quarter of the slots get filled, which keeps the searches short and predictable.
  explicit HashTable(size_t capacity)
      : slots_(std::bit_ceil(4 * std::max<size_t>(capacity, 1))),
        shift_(64 - std::countr_zero(slots_.size())) {}

  /// Where codes are hashes, `matches` tells whether a position has the key that is meant.
  template <typename Matches>
  int64_t find(int64_t code, Matches matches) const {
    return slots_[search(code, matches)].position;
  }

  /// The key's position, to be set. It is `absent` if the key is new.
  template <typename Matches>
  int64_t& enter(int64_t code, Matches matches) {
    Slot& slot = slots_[search(code, matches)];
    slot.code = code;
    return slot.position;
  }

  /// For codes that are the keys themselves.
  static constexpr auto any = [](int64_t /*position*/) { return true; };

 private:
  template <typename Matches>
  size_t search(int64_t code, Matches matches) const {
    // Multiplying by the golden ratio spreads even a regular run of codes over the high bits.
    size_t index = static_cast<std::uint64_t>(code) * 0x9e3779b97f4a7c15U >> shift_;
    while (slots_[index].position != absent &&
           !(slots_[index].code == code && matches(slots_[index].position))) {
      index = (index + 1) & (slots_.size() - 1);
    }
    return index;
  }

  std::vector<Slot> slots_;
  int shift_;
};

}  // namespace tenon
