#pragma once

#include "ops/ml/trees/forest.h"

namespace tenon {

/// The older operators have no sets, so converters spell a test for a set of categories as a chain
/// of equalities, each with its own copy of the subtree that follows a match. This turns each such
/// chain back into one split, and drops the splits that no root then leads to.
void join_equalities(Forest& forest);

}  // namespace tenon
