#pragma once

// What a classical model does to its scores at the end.

#include <span>

#include "graph/attributes.h"
#include "primitives/host_kernels.h"

namespace tenon {

/// The numbers are those of TreeEnsemble's attribute.
enum class Transform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

/// From a `post_transform` attribute that holds a word.
Transform transform_attribute(const Attributes& attributes);

/// Changes `scores`, which are rows of `width`.
void apply_transform(const HostKernels& kernels, Transform transform, std::span<double> scores,
                     int64_t width);

/// In place.
void apply_logistic(const HostKernels& kernels, std::span<double> values);

}  // namespace tenon
