#pragma once

// Cutting tensors apart and joining them, on the host, for any element type.

#include <span>

#include "base/types.h"
#include "tenon/datum.h"

namespace tenon {

/// Zeros, or empty strings.
Tensor zeros(ElementType type, Shape shape);

/// Copies `count` elements between two tensors of one type. Positions are row-major.
void copy_elements(const Tensor& source, int64_t from, Tensor& target, int64_t to, int64_t count);

/// Strings that were copied as elements still point to the text of their source, until this.
Tensor with_own_text(Tensor tensor);

/// A copy of `count` positions of an axis, from `start`. The axis counts from 0.
Tensor cut(const Tensor& tensor, int64_t axis, int64_t start, int64_t count);

/// A copy of one position of an axis, without that axis.
Tensor cut_slice(const Tensor& tensor, int64_t axis, int64_t index);

/// Both take at least one tensor, and an axis that may count from the end. stack() adds the axis.
/// They throw if the shapes do not fit.
Tensor concatenate(std::span<const Datum> parts, int64_t axis);
Tensor stack(std::span<const Datum> parts, int64_t axis);

/// The one element of a tensor of integers or bool. `role` names it if it is anything else.
int64_t only_element(const Tensor& tensor, std::string_view role);

}  // namespace tenon
