#pragma once

// What the operator names of one model stand for.

#include <tuple>

#include "onnx/messages.h"
#include "ops/operator.h"

namespace tenon::onnx {

/// One of the three is set, or none for an operator that is unknown.
struct Meaning {
  const CustomOperator* custom = nullptr;
  const FunctionMessage* function = nullptr;
  const Operator* op = nullptr;
};

/// The caller's operators come first, then the model's functions, then Tenon's operators.
class Catalog {
 public:
  Catalog(const ModelMessage& file, std::span<const CustomOperator> custom_operators);

  Meaning find(const NodeMessage& node) const;

 private:
  /// Domain, name and overload.
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  std::map<Key, const CustomOperator*> custom_operators_;
  std::map<Key, const FunctionMessage*> functions_;
};

/// The newest that Tenon knows, for each domain that it has operators of.
const Opsets& newest_opsets();
/// 1 for any other domain.
int64_t newest_opset(std::string_view domain);

/// Counts by operator the nodes of a graph, its subgraphs and the functions that they call. Throws
/// if any operator is unknown, and lists all such; or if the functions cannot be expanded.
std::map<std::string, int64_t> survey(const GraphMessage& graph, const Catalog& catalog);

/// Throws if the graph would pass one of onnx/limits.h with its functions expanded, or if a
/// function calls itself. It expands nothing, so its time follows the file's size: a few functions
/// that each call the next twice would otherwise fill any memory.
void check_expansion(const GraphMessage& graph, const Catalog& catalog);

}  // namespace tenon::onnx
