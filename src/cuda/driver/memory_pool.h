#pragma once

#include <list>
#include <optional>

#include "cuda/driver/physical_device.h"

namespace tenon::cuda {

/// One session's GPU memory. It holds the session to its limit, and keeps freed blocks for the next
/// run, since the driver takes long to allocate and waits for the whole GPU to free. What it keeps
/// never brings it far above the most that was in use at once. It is safe from many threads.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  MemoryPool(const PhysicalDevice& device, std::optional<int64_t> limit)
      : device_(device), limit_(limit) {}

  /// Throws if the GPU or the limit has no room. The memory may outlive the session.
  Memory allocate(int64_t bytes);
  /// For what stays: a large block is not rounded up to a size that others could use again.
  Memory allocate_exactly(int64_t bytes);
  void free_kept();

 private:
  struct Block {
    Memory memory;
    int64_t bytes;
  };

  Memory take(int64_t bytes, int64_t new_bytes, int64_t most_bytes);
  Block make_block(int64_t bytes);
  void keep_at_most(int64_t bytes);

  const PhysicalDevice& device_;
  std::optional<int64_t> limit_;
  std::mutex mutex_;
  /// The oldest first.
  std::list<Block> kept_;
  int64_t kept_bytes_ = 0;
  int64_t used_bytes_ = 0;
  int64_t most_used_bytes_ = 0;
};

}  // namespace tenon::cuda
