#pragma once

// The two ways in which a file lists trees. Both readers refuse a list of the wrong length, a link
// to nothing and a cycle, and leave the aggregate and the base values to the caller.

#include "ops/ml/trees/forest.h"

namespace tenon {

/// TreeEnsemble's: splits and leaves are listed apart, and a link is a position.
Forest read_forest_by_position(const Attributes& attributes);

/// The older operators': one list of nodes, each named by the ids of its tree and itself. The
/// attributes that list the votes begin with `vote_prefix`.
Forest read_forest_by_id(const Attributes& attributes, const std::string& vote_prefix);

}  // namespace tenon
