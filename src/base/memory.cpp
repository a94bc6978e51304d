#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <limits>

#include "base/error.h"
#include "base/shape.h"

namespace tenon {
namespace {

constexpr int64_t cache_line = 64;
constexpr int64_t huge_page = int64_t{2} << 20;
constexpr int64_t largest_block = std::numeric_limits<int64_t>::max() / 2;

[[noreturn]] void fail_to_allocate(int64_t bytes) {
  fail(ErrorCode::out_of_memory, "out of memory: cannot allocate {} bytes", bytes);
}

}  // namespace

Memory allocate_host(int64_t bytes) {
  if (bytes > largest_block) {
    fail_to_allocate(bytes);
  }
  // aligned_alloc() would pass by the allocator's caches, which a small model's run feels.
  const size_t whole_lines = round_up(std::max<int64_t>(bytes, 1), cache_line);
  size_t room = whole_lines + cache_line - 1;
  void* start = std::malloc(room);
  if (start == nullptr) {
    fail_to_allocate(bytes);
  }
  void* block = start;
  std::align(cache_line, whole_lines, block, room);
  return {block, [start](void*) { std::free(start); }};
}

Memory allocate_long_lived(int64_t bytes) {
  if (bytes < huge_page || bytes > largest_block) {
    return allocate_host(bytes);
  }
  // Map one huge page too many, to have a start on a boundary. What is never touched costs nothing.
  const size_t mapped_bytes = bytes + huge_page;
  void* mapping =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    fail_to_allocate(bytes);
  }
  void* block = mapping;
  size_t room = mapped_bytes;
  std::align(huge_page, bytes, block, room);
#ifdef MADV_HUGEPAGE
  madvise(block, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return {block, [mapping, mapped_bytes](void*) { munmap(mapping, mapped_bytes); }};
}

}  // namespace tenon
