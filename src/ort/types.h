#pragma once

// A ValueInfo stands for each of ONNX Runtime's kinds of type information: that of a tensor, a
// sequence, a map and an optional. A cast between them only checks the kind.

#include "ort/abi.h"
#include "tenon/session.h"

namespace tenon::ort {

/// Throws for an unknown number.
ElementType element_type_from(TypeNumber number);
TypeNumber number_of(ElementType type);

ValueKind kind_of(const Wrapping& wrapping);

/// A size below 0 is a free axis.
std::vector<Axis> axes_of(std::span<const int64_t> sizes);

}  // namespace tenon::ort
