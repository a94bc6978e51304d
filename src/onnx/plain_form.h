#pragma once

// Protobuf allows encodings that no usual writer makes. A message may come in pieces that are to be
// merged, one member of a oneof may override another, and unknown fields may be groups or have
// reserved numbers. The readers know only the plain form, which has none of these.

#include <optional>
#include <string>
#include <string_view>

#include "onnx/schema.h"

namespace tenon::onnx {

/// Checks the encoding of a whole message, and throws an error that names the place of any damage.
/// Returns its plain form, or nothing if it has that already.
std::optional<std::string> plain_form(std::string_view bytes, Content message);

}  // namespace tenon::onnx
