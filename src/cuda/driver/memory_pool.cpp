#include "cuda/driver/memory_pool.h"

#include <bit>

#include "base/error.h"
#include "primitives/layout.h"

namespace tenon::cuda {
namespace {

/// Runs whose parts need blocks of different sizes, one after another, need this much play.
constexpr int64_t least_slack_bytes = 8 << 20;
constexpr int64_t slack_share = 32;

/// Sizes go up in sixteenths of a power of two, so that a growing tensor fits its last block.
int64_t size_class(int64_t bytes) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  const int64_t step = std::max(power / 16, buffer_alignment);
  return checked_add(bytes, step - 1) / step * step;
}

}  // namespace

Memory MemoryPool::allocate(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  return take(bytes, size_class(bytes), checked_multiply(size_class(bytes), 2));
}

Memory MemoryPool::allocate_exactly(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), buffer_alignment);
  return take(bytes, bytes, bytes);
}

void MemoryPool::free_kept() {
  const std::lock_guard lock(mutex_);
  keep_at_most(0);
}

/// A kept block may have up to `most_bytes`. A new one has `new_bytes`, unless the limit leaves
/// room only for `bytes`.
Memory MemoryPool::take(int64_t bytes, int64_t new_bytes, int64_t most_bytes) {
  std::unique_lock lock(mutex_);
  // By address too, so that a repeated run gets the same blocks, and its recordings hold.
  const auto found = std::ranges::min_element(kept_, {}, [&](const Block& kept) {
    return std::tuple(kept.bytes < bytes, kept.bytes,
                      reinterpret_cast<std::uintptr_t>(kept.memory.get()));
  });
  // Under a limit, no block is taken that is larger than a new one would be.
  most_bytes = limit_ ? new_bytes : most_bytes;
  Block block{};
  if (found != kept_.end() && found->bytes >= bytes && found->bytes <= most_bytes) {
    block = std::move(*found);
    kept_.erase(found);
    kept_bytes_ -= block.bytes;
  } else {
    block = make_block(limit_ && new_bytes > *limit_ - used_bytes_ ? bytes : new_bytes);
  }
  used_bytes_ += block.bytes;
  most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
  lock.unlock();

  void* address = block.memory.get();
  return {address, [owner = weak_from_this(), block](void* /*address*/) mutable {
            Block freed = std::move(block);
            if (const std::shared_ptr<MemoryPool> pool = owner.lock()) {
              const std::lock_guard pool_lock(pool->mutex_);
              pool->used_bytes_ -= freed.bytes;
              pool->kept_bytes_ += freed.bytes;
              pool->kept_.push_back(std::move(freed));
            }
          }};
}

MemoryPool::Block MemoryPool::make_block(int64_t bytes) {
  if (limit_ && bytes > *limit_ - used_bytes_) {
    fail(ErrorCode::out_of_memory,
         "out of GPU memory: {} more bytes are needed, {} are in use, and gpu_mem_limit is {}",
         bytes, used_bytes_, *limit_);
  }
  const int64_t needed = checked_add(used_bytes_, bytes);
  const int64_t peak = std::max(most_used_bytes_, needed);
  const int64_t allowed = checked_add(peak, std::max(least_slack_bytes, peak / slack_share));
  keep_at_most(std::min(allowed, limit_.value_or(allowed)) - needed);
  try {
    return {device_.allocate(bytes), bytes};
  } catch (const Error&) {
    keep_at_most(0);
    return {device_.allocate(bytes), bytes};
  }
}

void MemoryPool::keep_at_most(int64_t bytes) {
  while (kept_bytes_ > bytes) {
    kept_bytes_ -= kept_.front().bytes;
    kept_.pop_front();
  }
}

}  // namespace tenon::cuda
