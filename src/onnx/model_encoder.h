#pragma once

#include "onnx/document.h"
#include "onnx/encoding.h"

namespace tenon::onnx {

struct ExternalWeight {
  Weight weight;
  int64_t offset;
};

/// A ModelProto, and the weights that go into its file of external data.
struct EncodedModel {
  Encoding model;
  std::vector<ExternalWeight> external;
  int64_t external_size = 0;
};

/// Initialisers of `threshold` bytes or more go to `location`. If that is empty, all are embedded.
EncodedModel encode_model(Document& document, std::string location, int64_t threshold);

}  // namespace tenon::onnx
