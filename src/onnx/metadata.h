#pragma once

#include <string_view>

#include "tenon/session.h"

namespace tenon::onnx {

/// Fills in what an encoded ModelProto says about itself in words.
void read_metadata(std::string_view model, ModelInfo& info);

}  // namespace tenon::onnx
