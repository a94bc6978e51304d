#pragma once

// NumPy's arrays, through its own C interface, which is the quickest way. All of these need the
// GIL.

#include <nanobind/nanobind.h>
#include <tenon/tenon.h>

#include <optional>

namespace tenon {

/// Must come before the others.
void import_numpy();

/// True for the types of numbers that NumPy has by itself. Any other number crosses as the unsigned
/// integer of its width, and Python gives it its type from ml_dtypes.
bool is_numpy_type(ElementType type);

/// A tensor over the memory of an array of `type`. Nothing for any other object, or for an array
/// that is not contiguous, aligned and in the machine's byte order.
std::optional<Tensor> view_array(nanobind::handle object, ElementType type);

/// An array that keeps the memory of a tensor of numbers.
nanobind::object make_array(Tensor tensor);

}  // namespace tenon
