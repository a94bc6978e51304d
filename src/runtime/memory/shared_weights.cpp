#include "runtime/memory/shared_weights.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <vector>

#include "base/memory/memory_budget.h"
#include "runtime/session/devices.h"

namespace tenon {
namespace {

/// Smaller weights are not worth keeping track of.
constexpr int64_t least_shared_bytes = 4096;
constexpr int64_t largest_piece_bytes = 4 << 20;

/// The device, the GPU, the size, and how many weights of that size the model had before. So a
/// weight is compared with at most one of each other model.
using Key = std::tuple<DeviceKind, int, int64_t, int64_t>;

class Registry {
 public:
  /// A block under this key that is not among `seen`. If there is none, `own` is entered.
  Memory next_or_enter(const Key& key, const std::vector<Memory>& seen, const Memory& own) {
    const std::lock_guard lock(mutex_);
    const auto [first, end] = blocks_.equal_range(key);
    for (auto entry = first; entry != end; ++entry) {
      const auto is_entry = [&](const Memory& block) {
        return !block.owner_before(entry->second) && !entry->second.owner_before(block);
      };
      if (Memory block = std::ranges::any_of(seen, is_entry) ? nullptr : entry->second.lock()) {
        return block;
      }
    }
    if (blocks_.size() >= 2 * size_after_sweep_) {
      std::erase_if(blocks_, [](const auto& entry) { return entry.second.expired(); });
      size_after_sweep_ = blocks_.size();
    }
    blocks_.emplace(key, own);
    return nullptr;
  }

 private:
  std::mutex& mutex_ = fork_safe_mutex();
  std::multimap<Key, std::weak_ptr<void>> blocks_;
  size_t size_after_sweep_ = 0;
};

/// Never destroyed, since a thread may load a model while the process ends.
Registry& the_registry() {
  static Registry& registry = *new Registry;
  return registry;
}

/// Weights that differ do so early as a rule, so the pieces start small.
bool are_equal_on_gpu(Location location, Address left, Address right, int64_t bytes) {
  const Backend& backend = backend_of(location.device);
  std::vector<std::byte> left_piece;
  std::vector<std::byte> right_piece;
  for (int64_t done = 0; done < bytes && left_piece == right_piece;) {
    const int64_t length =
        std::min(bytes - done, std::clamp(4 * done, least_shared_bytes, largest_piece_bytes));
    left_piece.resize(length);
    right_piece.resize(length);
    backend.copy(location.device_id, left + done, {left_piece.data()}, length);
    backend.copy(location.device_id, right + done, {right_piece.data()}, length);
    done += length;
  }
  return left_piece == right_piece;
}

bool are_equal(Location location, const Memory& left, const Memory& right, int64_t bytes) {
  if (location.device == DeviceKind::cpu) {
    return std::memcmp(left.get(), right.get(), bytes) == 0;
  }
  return are_equal_on_gpu(location, {left.get()}, {right.get()}, bytes);
}

}  // namespace

Memory WeightSharing::share(Memory packed, int64_t bytes) {
  if (bytes < least_shared_bytes) {
    return packed;
  }
  const bool is_on_host = location_.device == DeviceKind::cpu;
  const Key key = {location_.device, is_on_host ? 0 : location_.device_id, bytes, counts_[bytes]++};
  std::vector<Memory> seen;
  while (Memory other = the_registry().next_or_enter(key, seen, packed)) {
    if (are_equal(location_, packed, other, bytes)) {
      has_found_any_ = true;
      packed.reset();
      // It counts against each model's limit, so that one does not depend on what else is loaded.
      return Reservation(is_on_host ? bytes : 0, Reservation::Kind::lasting)
          .attach_to(std::move(other));
    }
    seen.push_back(std::move(other));
  }
  return packed;
}

}  // namespace tenon
