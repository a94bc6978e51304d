#pragma once

// Sessions of one file hold one copy of its packed weights. A weight is matched by its bytes, and
// never by a file's name or time, so a replaced file cannot be mistaken for the old one, and a
// model that is loaded from memory shares too. A first load has nothing to compare, and pays
// nothing.

#include <map>

#include "base/memory/memory.h"
#include "tenon/binding.h"

namespace tenon {

/// It serves one model while that loads.
class WeightSharing {
 public:
  /// Where the model's weights are.
  explicit WeightSharing(Location location) : location_(location) {}

  /// Another model's block with the same bytes if there is one, or else `packed`, which later
  /// models may then share. Neither may be written to again.
  Memory share(Memory packed, int64_t bytes);

  bool has_found_any() const { return has_found_any_; }

 private:
  Location location_;
  /// How many weights of each size there have been.
  std::map<int64_t, int64_t> counts_;
  bool has_found_any_ = false;
};

}  // namespace tenon
