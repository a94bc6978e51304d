#pragma once

#include <memory>

#include "base/types.h"

namespace tenon {

/// Owns a block of host or device memory.
using Memory = std::shared_ptr<void>;

/// Host memory, aligned to a cache line.
Memory allocate_host(int64_t bytes);

/// Host memory for weights and arenas. Large blocks come straight from the system, in huge pages
/// where it has them: a matmul walks too many small pages for the TLB.
Memory allocate_long_lived(int64_t bytes);

/// memcpy() for any number of bytes, in the midst of which a run may be stopped.
void copy_bytes(const void* source, void* target, int64_t count);
/// Has the system supply the pages of a large new block, in a way that can be stopped. That is most
/// of the time which filling it takes. The contents are lost.
void touch_pages(void* block, int64_t bytes);

}  // namespace tenon
