#pragma once

#include <algorithm>

#include "base/threads/fork.h"
#include "runtime/plan/plan.h"

namespace tenon {

/// A stage's most recently used plans. It is safe from many threads at once.
class PlanCache {
 public:
  /// The inputs' shapes, and the elements of those that decide shapes.
  using Key = std::vector<int64_t>;

  static constexpr size_t capacity = 32;

  /// Null if there is none.
  std::shared_ptr<const Plan> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) {
      return nullptr;
    }
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front().plan;
  }

  void insert(const Key& key, std::shared_ptr<const Plan> plan) {
    // It is freed after the mutex is open again.
    std::shared_ptr<const Plan> oldest;
    const std::lock_guard lock(mutex_);
    if (entries_.size() == capacity) {
      oldest = std::move(entries_.back().plan);
      entries_.pop_back();
    }
    entries_.insert(entries_.begin(), {key, std::move(plan)});
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Plan> plan;
  };

  std::mutex& mutex_ = fork_safe_mutex();
  std::vector<Entry> entries_;  // The most recent first.
};

}  // namespace tenon
