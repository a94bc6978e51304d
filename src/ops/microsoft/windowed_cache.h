#pragma once

// GroupQueryAttention's `sliding_window_cache`. The cache holds only a row's latest tokens, in
// order and from its start. When it is full, all that the window no longer needs go at once.

#include "ops/microsoft/cached_attention.h"

namespace tenon::cached {

struct WindowedCache {
  int64_t capacity;
  int64_t window;

  /// How many tokens have gone once a row has had `tokens`.
  int64_t evicted(int64_t tokens) const;
  Term evicted(Term tokens) const;

  /// Like CachedAttention::finish(), for a step whose cache has room for all its tokens besides the
  /// capacity. The presents are then cut back to the capacity.
  void finish_staged(Lowering& lowering, CachedAttention& step, size_t first_scale) const;
};

}  // namespace tenon::cached
