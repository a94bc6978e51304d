#pragma once

#include "onnx/document.h"
#include "tenon/convert.h"

namespace tenon::onnx {

/// Writes the model, reading one weight at a time. Whenever it fails or is killed, `path` holds
/// the old model or the new one, whole. It may be the document's own file.
WrittenModel write_document(Document& document, const std::filesystem::path& path,
                            const WriteOptions& options = {});

}  // namespace tenon::onnx
