// A few bytes may rightly ask for any amount of memory. Here every large request fails as it would
// on a full machine, which tests that path too. AddressSanitizer's own `new` would end the process.

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace {

/// libFuzzer's largest table takes about 21 MB.
constexpr size_t largest_block = size_t{32} << 20;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): tools fix these names.
extern "C" {

const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=16:"
         "malloc_context_size=2:detect_stack_use_after_return=0";
}

void* __real_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset);

void* __wrap_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  const bool is_refused = (flags & MAP_ANONYMOUS) != 0 && bytes > largest_block;
  return is_refused ? MAP_FAILED : __real_mmap(address, bytes, protection, flags, file, offset);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return bytes > largest_block ? nullptr : std::malloc(bytes);
}

void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) {
    throw std::bad_alloc();
  }
  return block;
}

void operator delete(void* block) noexcept {
  std::free(block);
}

void operator delete(void* block, size_t /*bytes*/) noexcept {
  std::free(block);
}
