#pragma once

// Dropout whose mask follows from a seed that is an input. See primitives/dropout.h.

#include "ops/framework/builder.h"

namespace tenon {

struct DropoutKeys {
  Value* rows = nullptr;
  Value* columns = nullptr;
};

/// The keys for a tensor of this shape, which has at least one axis. `seed` is an int64 scalar, and
/// `site` tells apart the nodes that share it. The rows' keys have a last axis of size 1.
DropoutKeys add_dropout_keys(Builder& builder, Value* shape, Value* seed, int64_t site);

/// True for the elements that are kept.
Value* add_dropout_mask(Builder& builder, DropoutKeys keys, float ratio);

/// Zeros for the elements that are dropped, and the others scaled to make up for them.
Value* add_dropout(Builder& builder, Value* data, DropoutKeys keys, float ratio);

/// Rejects one that is not from 0 to 1.
void check_dropout_ratio(float ratio);

}  // namespace tenon
