#pragma once

// Holding a model to a limit on the host's memory. While a thread works for the model, all that it
// gets from base/memory/memory.h is counted, and so is every tensor.

#include <atomic>
#include <map>
#include <vector>

#include "base/memory/memory.h"
#include "base/threads/fork.h"

namespace tenon {

/// One model's limit, and what it holds. It is safe from many threads at once.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  /// Throws if the limit has no room, even without the spare memory.
  void take(int64_t bytes);
  void give_back(int64_t bytes) { used_ -= bytes; }
  bool is_half_used() const { return used_ > limit_ / 2; }

  /// Holds on to memory that only saves time, until its owner takes it or the room is needed.
  void keep_spare(const void* owner, Memory memory);
  /// Null if it has been freed.
  Memory take_spare(const void* owner);

 private:
  bool try_take(int64_t bytes);

  int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::mutex& mutex_ = fork_safe_mutex();
  std::map<const void*, Memory> spares_;
};

/// What one call into the library has taken from a budget.
class Account : public std::enable_shared_from_this<Account> {
 public:
  explicit Account(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}

  /// The calling thread's; null if it works under no limit.
  static Account* current();
  static std::shared_ptr<Account> shared_current();
  /// Returns the one before.
  static Account* make_current(Account* account);

  const std::shared_ptr<MemoryBudget>& budget() const { return budget_; }
  void take(int64_t bytes);
  void give_back(int64_t bytes);
  /// What is still held belongs to the caller from now on, and counts no longer.
  void hand_over();

 private:
  std::shared_ptr<MemoryBudget> budget_;
  /// Negative once it is handed over.
  std::atomic<int64_t> held_ = 0;
};

/// Makes an account, or null, current on this thread for as long as it lives.
class AccountScope {
 public:
  explicit AccountScope(Account* account) : outer_(Account::make_current(account)) {}
  ~AccountScope() { Account::make_current(outer_); }
  AccountScope(const AccountScope&) = delete;
  AccountScope& operator=(const AccountScope&) = delete;

 private:
  Account* outer_;
};

/// Counts some bytes against the thread's budget, if it has one, for as long as it lives. It is for
/// memory that is neither a tensor nor a CountedVector.
class Reservation {
 public:
  /// What is `lasting` stays with the model, so it still counts after Account::hand_over().
  enum class Kind : std::uint8_t { passing, lasting };

  explicit Reservation(int64_t bytes, Kind kind = Kind::passing);
  ~Reservation();
  Reservation(Reservation&&) noexcept = default;
  Reservation& operator=(Reservation&&) = delete;

  /// The same block, which now ends the reservation when it is freed.
  Memory attach_to(Memory block) &&;

 private:
  std::shared_ptr<Account> account_;
  int64_t bytes_;
  Kind kind_;
};

/// For `count` numbers of 8 bytes, such as elements_of() gives.
Reservation reserve_wide_numbers(int64_t count);

/// Counts against the budget of the thread that makes the container, before it takes the memory.
template <typename T>
struct CountingAllocator {
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  CountingAllocator() : account(Account::shared_current()) {}
  /// A container that has been moved from still counts.
  CountingAllocator(const CountingAllocator&) = default;
  CountingAllocator& operator=(const CountingAllocator&) = default;
  template <typename Other>
  CountingAllocator(const CountingAllocator<Other>& other) : account(other.account) {}

  T* allocate(size_t count) {
    if (account) {
      account->take(bytes_of(count));
    }
    T* block = nullptr;
    try {
      block = std::allocator<T>().allocate(count);
      touch_pages(static_cast<void*>(block), bytes_of(count));
    } catch (...) {
      deallocate(block, count);
      throw;
    }
    return block;
  }

  void deallocate(T* block, size_t count) {
    if (block != nullptr) {
      std::allocator<T>().deallocate(block, count);
    }
    if (account) {
      account->give_back(bytes_of(count));
    }
  }

  bool operator==(const CountingAllocator&) const = default;

  std::shared_ptr<Account> account;

 private:
  static int64_t bytes_of(size_t count) { return static_cast<int64_t>(count * sizeof(T)); }
};

/// For any list of a run whose length follows from the sizes or the elements of a tensor.
template <typename T>
using CountedVector = std::vector<T, CountingAllocator<T>>;

}  // namespace tenon
