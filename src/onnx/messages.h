#pragma once

// The parts of onnx.proto that Tenon reads. Every string_view points into the file's bytes.
// `bytes` is a whole message, from which a writer copies the fields that are not listed here.

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "onnx/value_info.h"

namespace tenon::onnx {

struct GraphMessage;

struct AttributeMessage {
  std::string_view name;
  /// In a function: the attribute of the call whose value this one takes, or "".
  std::string_view reference;
  /// The encoded AttributeProto.
  std::string_view bytes;
  /// Null for any other kind.
  std::shared_ptr<GraphMessage> graph;
};

struct NodeMessage {
  std::string_view name;
  std::string_view operator_name;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeMessage> attributes;
  /// Its inputs, then what its subgraphs read from around them.
  std::vector<std::string_view> names_read;
  std::string_view bytes;
};

struct InitializerMessage {
  std::string_view name;
  /// An encoded TensorProto or SparseTensorProto.
  std::string_view bytes;
  bool is_sparse = false;
};

struct GraphMessage {
  std::vector<NodeMessage> nodes;
  std::vector<InitializerMessage> initializers;
  std::vector<ValueInfoMessage> inputs;
  std::vector<ValueInfoMessage> outputs;
  std::string_view bytes;
};

/// By domain, with the default one as `default_domain`.
using Opsets = std::map<std::string, int64_t>;

struct FunctionMessage {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  Opsets opsets;
  std::vector<AttributeMessage> defaults;
  GraphMessage body;
  std::string_view bytes;
};

struct ModelMessage {
  int64_t ir_version = 0;
  std::string producer;
  Opsets opsets;
  GraphMessage graph;
  std::vector<FunctionMessage> functions;
  std::string_view bytes;
};

inline constexpr std::string_view default_domain = "ai.onnx";

/// The bytes must be in the form of onnx/plain_form.h, which also bounds their nesting.
ModelMessage parse_model(std::string_view bytes);

/// Names reach Python as text, so they must be UTF-8, as protobuf requires.
std::string_view checked_text(std::string_view text);

/// Works out `names_read`. Those of the nodes in its subgraphs must be up to date.
void note_names_read(NodeMessage& node);

/// The names that the graph's nodes, their subgraphs and its outputs read.
std::unordered_set<std::string_view> names_read_in(const GraphMessage& graph);

}  // namespace tenon::onnx
