#pragma once

// The parts of onnx.proto that Tenon reads. Every string_view points into the file's bytes.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "tenon/session.h"

namespace tenon::onnx {

struct NodeMessage {
  std::string_view name;
  std::string_view operator_name;
  std::string_view domain;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  /// Encoded AttributeProtos.
  std::vector<std::string_view> attributes;
};

struct ValueInfoMessage {
  std::string_view name;
  /// False for a sequence, a map, an optional or a sparse tensor.
  bool is_tensor = true;
  int64_t element_type = 0;
  std::optional<std::vector<Axis>> shape;
};

struct ModelMessage {
  int64_t ir_version = 0;
  std::string producer;
  /// By domain, with the default one as `default_domain`.
  std::map<std::string, int64_t> opsets;
  std::vector<NodeMessage> nodes;
  /// Encoded TensorProtos.
  std::vector<std::string_view> initializers;
  bool has_sparse_initializers = false;
  std::vector<ValueInfoMessage> inputs;
  std::vector<ValueInfoMessage> outputs;
};

inline constexpr std::string_view default_domain = "ai.onnx";

/// Throws protozero's exceptions, as well as Error, for damaged bytes.
ModelMessage parse_model(std::string_view bytes);

}  // namespace tenon::onnx
