#pragma once

#include "base/memory/memory_budget.h"
#include "device/device.h"

namespace tenon {

/// The block in which one run at a time works. It grows to the largest request, and is kept for the
/// next run unless a memory limit needs the room.
class Arena {
 public:
  explicit Arena(Device& device);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  bool can_hold(int64_t bytes) const { return bytes <= bytes_; }
  /// Until release(). What it held before may be lost.
  void acquire(int64_t bytes);
  void release();
  Address start() const { return {block_.get()}; }

  /// Frees the block if no run since the last call has needed half of it.
  void free_if_oversized();

 private:
  void free();

  Device& device_;
  /// If there is one, it holds the block between runs.
  std::shared_ptr<MemoryBudget> budget_;
  Memory block_;
  int64_t bytes_ = -1;
  int64_t most_needed_ = 0;
};

}  // namespace tenon
