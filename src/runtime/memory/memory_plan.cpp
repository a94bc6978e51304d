#include "runtime/memory/memory_plan.h"

#include <algorithm>
#include <memory_resource>
#include <set>
#include <tuple>

#include "primitives/layout.h"

namespace tenon {
namespace {

/// Hands out places in an arena: best fit, with neighbouring gaps merged.
class Offsets {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    const auto best = gaps_by_length_.lower_bound({bytes, 0});
    if (best == gaps_by_length_.end()) {
      return grow(bytes);
    }
    const auto [capacity, offset] = *best;
    close_gap(offset);
    if (capacity > bytes) {
      open_gap(offset + bytes, capacity - bytes);
    }
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) {
      bytes += close_gap(offset + bytes);
    }
    const int64_t start = close_gap_before(offset);
    open_gap(start, offset + bytes - start);
  }

 private:
  void open_gap(int64_t offset, int64_t bytes) {
    gaps_.emplace(offset, bytes);
    gaps_by_length_.emplace(bytes, offset);
  }

  /// Returns its length.
  int64_t close_gap(int64_t offset) {
    const int64_t bytes = gaps_.extract(offset).mapped();
    gaps_by_length_.erase({bytes, offset});
    return bytes;
  }

  /// Returns the start of the gap that ends at `end`, or `end` if there is none.
  int64_t close_gap_before(int64_t end) {
    const auto next = gaps_.lower_bound(end);
    if (next == gaps_.begin()) {
      return end;
    }
    const auto [offset, bytes] = *std::prev(next);
    return offset + bytes == end ? end - close_gap(offset) : end;
  }

  /// A gap at the very end counts towards the new block.
  int64_t grow(int64_t bytes) {
    const int64_t offset = close_gap_before(size_);
    size_ = checked_add(offset, bytes);
    return offset;
  }

  /// Every new shape comes here, and the heap would take longer than all the rest.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::map<int64_t, int64_t> gaps_{&memory_};  // Offset to length.
  std::pmr::set<std::pair<int64_t, int64_t>> gaps_by_length_{&memory_};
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

  Offsets arena;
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
