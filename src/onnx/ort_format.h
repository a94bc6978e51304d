#pragma once

// ONNX Runtime's own format, `.ort`: an optimised ONNX model as a FlatBuffer.

#include <string>
#include <string_view>

namespace tenon::onnx {

inline bool is_ort_format(std::string_view bytes) {
  return bytes.size() >= 8 && bytes.substr(4, 4) == "ORTM";
}

/// The same model as an encoded ModelProto.
std::string from_ort_format(std::string_view bytes);

}  // namespace tenon::onnx
