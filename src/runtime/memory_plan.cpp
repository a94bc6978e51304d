#include "runtime/memory_plan.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "primitives/layout.h"

namespace tenon {
namespace {

/// Best fit, with neighbouring gaps merged.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) {
        best = gap;
      }
    }
    if (best == gaps_.end()) {
      return grow(bytes);
    }
    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > bytes) {
      gaps_.emplace(offset + bytes, room - bytes);
    }
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    auto next = gaps_.lower_bound(offset);
    if (next != gaps_.end() && next->first == offset + bytes) {
      bytes += next->second;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin() && end_of(*std::prev(next)) == offset) {
      std::prev(next)->second += bytes;
    } else {
      gaps_.emplace(offset, bytes);
    }
  }

 private:
  static int64_t end_of(const std::pair<const int64_t, int64_t>& gap) {
    return gap.first + gap.second;
  }

  /// A gap at the very end counts towards the new block.
  int64_t grow(int64_t bytes) {
    int64_t offset = size_;
    if (!gaps_.empty() && end_of(*gaps_.rbegin()) == size_) {
      offset = gaps_.rbegin()->first;
      gaps_.erase(offset);
    }
    size_ = checked_add(offset, bytes);
    return offset;
  }

  std::map<int64_t, int64_t> gaps_;  // Offset to length.
  int64_t size_ = 0;
};

}  // namespace

MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes) {
  // Within a step, all that starts is placed before anything that ends is freed.
  enum class Kind : std::uint8_t { start, end };
  std::vector<std::tuple<int64_t, Kind, size_t>> events;
  for (size_t block = 0; block < lifetimes.size(); ++block) {
    if (lifetimes[block].bytes > 0) {
      events.emplace_back(lifetimes[block].first_step, Kind::start, block);
      events.emplace_back(lifetimes[block].last_step, Kind::end, block);
    }
  }
  std::ranges::sort(events);

  Arena arena;
  std::vector<int64_t> offsets(lifetimes.size());
  for (const auto& [step, kind, block] : events) {
    const int64_t bytes = checked_add(lifetimes[block].bytes, buffer_alignment - 1) /
                          buffer_alignment * buffer_alignment;
    if (kind == Kind::start) {
      offsets[block] = arena.take(bytes);
    } else {
      arena.give_back(offsets[block], bytes);
    }
  }
  return {std::move(offsets), arena.size()};
}

}  // namespace tenon
