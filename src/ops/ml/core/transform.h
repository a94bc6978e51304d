#pragma once

// What a classical model does to its scores at the end.

#include <span>

#include "graph/attributes.h"

namespace tenon {

/// The numbers are those of TreeEnsemble's attribute.
enum class Transform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

/// From a `post_transform` attribute that holds a word.
Transform transform_attribute(const Attributes& attributes);

/// Changes the scores of one row.
void apply_transform(Transform transform, std::span<double> scores);

double logistic(double value);

}  // namespace tenon
