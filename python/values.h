#pragma once

// Values on their way between Python and the library. All of these need the GIL.

#include <nanobind/nanobind.h>
#include <tenon/tenon.h>

namespace tenon {

/// A `str`. Bytes that are not UTF-8 survive a round trip through it.
nanobind::object decode(std::string_view text);

/// Numbers share the array's memory. The library only reads its inputs.
Tensor from_numpy(nanobind::handle object, ElementType type);

/// Hands the tensor's memory to NumPy.
nanobind::object to_numpy(Tensor tensor);

/// From what tenon._containers makes: None, a pair of array and element type, a list of such
/// values, or a dict of the "keys" and the "values" of a map.
Datum from_python(nanobind::handle value);

/// None, an array, a list or a dict.
nanobind::object to_python(const Datum& datum);

/// An operator that calls a tenon._custom.Operator. The caller must keep that alive.
CustomOperator custom_operator(nanobind::handle op);

}  // namespace tenon
