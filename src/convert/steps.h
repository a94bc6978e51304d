#pragma once

// The steps of a conversion, in their order. Each says what it does where it is defined.

#include "convert/draft.h"

namespace tenon::conversion {

void flatten(Draft& draft, bool inlines_functions);
void simplify(Draft& draft);
/// A part of simplify(). Returns whether it changed anything.
bool fold_batch_norms(Draft& draft);

}  // namespace tenon::conversion
