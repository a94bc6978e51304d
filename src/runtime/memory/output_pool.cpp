#include "runtime/memory/output_pool.h"

#include <algorithm>
#include <list>
#include <utility>

#include "base/error.h"
#include "base/memory/memory_budget.h"
#include "base/shape.h"

namespace tenon {
namespace {

/// The heap itself reuses smaller blocks.
constexpr int64_t least_bytes = 64 << 10;
/// One this large is rare, and would stay unused for long.
constexpr int64_t most_bytes = 1 << 30;

}  // namespace

struct OutputPool::Shelf {
  struct Block {
    Memory memory;
    int64_t bytes;
  };

  /// Blocks move between lists, so nothing is allocated or freed under the mutex.
  using Blocks = std::list<Block>;

  /// Empty if none fits.
  Blocks take(int64_t needed) {
    Blocks taken;
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find_if(idle, [=](const Block& block) {
      return block.bytes >= needed && block.bytes - needed <= needed / 4;
    });
    if (found != idle.end()) {
      idle_bytes -= found->bytes;
      taken.splice(taken.end(), idle, found);
    }
    return taken;
  }

  /// The oldest ones, as far as they make up for a new block of `bytes`.
  Blocks evict(int64_t bytes) {
    Blocks evicted;
    const std::lock_guard lock(mutex);
    evict_down_to(idle_bytes - bytes, evicted);
    return evicted;
  }

  /// Leaves in `blocks` the oldest ones that are over the limit.
  void put(Blocks& blocks) {
    const std::lock_guard lock(mutex);
    for (const Block& block : blocks) {
      idle_bytes += block.bytes;
    }
    idle.splice(idle.begin(), blocks);
    evict_down_to(limit, blocks);
  }

  void evict_down_to(int64_t bytes, Blocks& evicted) {
    while (!idle.empty() && idle_bytes > bytes) {
      idle_bytes -= idle.back().bytes;
      evicted.splice(evicted.end(), idle, std::prev(idle.end()));
    }
  }

  std::mutex& mutex = fork_safe_mutex();
  Blocks idle;
  int64_t idle_bytes = 0;
  std::atomic<int64_t> limit = 0;
};

OutputPool::OutputPool() : shelf_(std::make_shared<Shelf>()) {}

Tensor OutputPool::allocate(ElementType type, const Shape& shape) {
  const int64_t bytes = checked_multiply(element_count(shape), width_of(type));
  // Under a memory limit, what the caller has been given must not come back to count.
  if (bytes < least_bytes || bytes > most_bytes || type == ElementType::string ||
      Account::current() != nullptr) {
    return {type, shape};
  }
  Shelf::Blocks taken = shelf_->take(bytes);
  if (taken.empty()) {
    // A cache grows a little in each run.
    const int64_t capacity = bytes + bytes / 8;
    // The sizes have changed, so the peak need not count the old ones too.
    shelf_->evict(capacity);
    taken.push_back({allocate_host(capacity), capacity});
  }
  bytes_in_run_ += taken.front().bytes;
  void* data = taken.front().memory.get();
  auto give_back = [taken = std::move(taken), shelf = std::weak_ptr(shelf_)](void*) mutable {
    if (const std::shared_ptr<Shelf> alive = shelf.lock()) {
      alive->put(taken);
    }
    taken.clear();
  };
  return Tensor::borrow(type, shape, data, Memory(data, std::move(give_back)));
}

void OutputPool::end_run() {
  const int64_t bytes = std::exchange(bytes_in_run_, 0);
  if (std::exchange(bytes_in_last_run_, bytes) != bytes) {
    shelf_->limit = 2 * bytes;
    Shelf::Blocks surplus;
    shelf_->put(surplus);
  }
}

}  // namespace tenon
