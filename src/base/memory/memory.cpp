#include "base/memory/memory.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/memory/memory_budget.h"
#include "base/os/system.h"
#include "base/shape.h"
#include "base/threads/interruption.h"

namespace tenon {
namespace {

constexpr int64_t cache_line = 64;
constexpr int64_t huge_page = int64_t{2} << 20;
/// With its padding it still fits a size_t, which has 32 bits in WebAssembly.
constexpr int64_t largest_block = std::min<std::uint64_t>(INT64_MAX, SIZE_MAX) / 2;

[[noreturn]] void fail_to_allocate(int64_t bytes) {
  fail(ErrorCode::out_of_memory, "out of memory: cannot allocate {} bytes", bytes);
}

Memory take_from_heap(int64_t bytes) {
  if (bytes > largest_block) {
    fail_to_allocate(bytes);
  }
  // aligned_alloc() would pass by the allocator's caches, which a small model's run feels.
  const size_t whole_lines = round_up(std::max<int64_t>(bytes, 1), cache_line);
  size_t capacity = whole_lines + cache_line - 1;
  void* start = std::malloc(capacity);
  if (start == nullptr) {
    fail_to_allocate(bytes);
  }
  void* block = start;
  std::align(cache_line, whole_lines, block, capacity);
  return {block, [start](void*) { std::free(start); }};
}

}  // namespace

Memory allocate_host(int64_t bytes) {
  if (Account::current() == nullptr) {
    return take_from_heap(bytes);
  }
  // Its padding, its owner, and a place in a list outweigh a tiny tensor, and a loop may keep many.
  constexpr int64_t overhead = 512;
  Reservation capacity(bytes <= largest_block ? bytes + overhead : bytes);
  return std::move(capacity).attach_to(take_from_heap(bytes));
}

Memory allocate_long_lived(int64_t bytes) {
  Reservation capacity(bytes, Reservation::Kind::lasting);
  const bool is_large = bytes >= huge_page && bytes <= largest_block;
  const Memory pages = is_large ? os::allocate_pages(bytes) : nullptr;
  return std::move(capacity).attach_to(pages ? pages : take_from_heap(bytes));
}

void touch_pages(void* block, int64_t bytes) {
  constexpr int64_t page = 4096;
  for (int64_t offset = 0; bytes >= 4 * huge_page && offset < bytes; offset += page) {
    if (offset % huge_page == 0) {
      Interruption::check();
    }
    static_cast<volatile char*>(block)[offset] = 0;
  }
}

void copy_bytes(const void* source, void* target, int64_t count) {
  // Large enough for memcpy() to take its way past the cache.
  constexpr int64_t piece = int64_t{32} << 20;
  for (int64_t first = 0; first < count; first += piece) {
    if (first > 0) {
      Interruption::check();
    }
    std::memcpy(static_cast<std::byte*>(target) + first,
                static_cast<const std::byte*>(source) + first, std::min(piece, count - first));
  }
}

}  // namespace tenon
