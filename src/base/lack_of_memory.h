#pragma once

#include <new>
#include <stdexcept>

#include "base/error.h"

namespace tenon {

/// Keeps the promise of one exception type, around work whose sizes a file decides.
template <typename Work>
auto reporting_lack_of_memory(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "out of memory");
  } catch (const std::length_error&) {
    fail(ErrorCode::out_of_memory, "out of memory");
  }
}

}  // namespace tenon
