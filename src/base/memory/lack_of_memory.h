#pragma once

#include <new>
#include <stdexcept>

#include "base/error.h"

namespace tenon {

/// For a `catch (...)` around work whose sizes a file decides. It keeps the promise of one
/// exception type, and passes on whatever a caller's own function has thrown.
[[noreturn]] inline void rethrow_lack_of_memory_as_error() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "out of memory");
  } catch (const std::length_error&) {
    fail(ErrorCode::out_of_memory, "out of memory");
  }
}

template <typename Work>
auto reporting_lack_of_memory(Work work) {
  try {
    return work();
  } catch (...) {
    rethrow_lack_of_memory_as_error();
  }
}

}  // namespace tenon
