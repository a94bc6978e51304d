#pragma once

#include "ops/ml/trees/forest.h"

namespace tenon {

/// Gives `predictor` a function that sets a block's scores, with its cost and the blocks that suit
/// it. A target with no vote gets just its base value. Each row's votes are cast in the trees'
/// order, whichever way their leaves are found, so its scores do not depend on the other rows.
void predict_with_forest(Predictor& predictor, Forest forest, ElementType input_type);

}  // namespace tenon
