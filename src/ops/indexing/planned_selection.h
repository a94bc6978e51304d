#pragma once

// NonZero and Unique as steps of plans. Only the count of their results goes to the host.

#include "ops/framework/builder.h"

namespace tenon {

/// The `on_device` hooks of NonZero and UniqueIndices.
void nonzero_on_device(Import& node);
void unique_on_device(Import& node);

}  // namespace tenon
