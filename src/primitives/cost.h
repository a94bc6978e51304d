#pragma once

#include "primitives/primitive.h"

namespace tenon {

/// By the textbook algorithm, with a multiplication and an addition as two. Masked attention counts
/// in full, and a function such as exp() as one.
int64_t flops_of(const Operation& operation);

/// What it reads and writes, if each element is fetched once.
int64_t bytes_moved_by(const Operation& operation);

}  // namespace tenon
