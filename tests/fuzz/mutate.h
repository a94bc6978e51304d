#pragma once

#include <string>
#include <string_view>

#include "onnx/schema.h"

namespace tenon::fuzz {

/// Changes a model or a tensor in a way that keeps it readable, since changed bytes seldom get as
/// far as an operator. Returns "" if it cannot.
std::string mutate(std::string_view bytes, onnx::Content message, unsigned seed);

}  // namespace tenon::fuzz
