#include "onnx/catalog.h"

#include "base/error.h"
#include "base/text/text.h"
#include "onnx/node_order.h"

namespace tenon::onnx {
namespace {

std::string full_name(const NodeMessage& node) {
  const std::string name(node.operator_name);
  return node.domain == default_domain ? name : fmt::format("{}.{}", node.domain, name);
}

class Surveyor {
 public:
  explicit Surveyor(const Catalog& catalog) : catalog_(catalog) {}

  std::map<std::string, int64_t> survey(const GraphMessage& graph) && {
    check_expansion(graph, catalog_);
    visit(graph);
    if (unknown_.empty()) {
      return std::move(counts_);
    }
    std::string list;
    for (const auto& [name, users] : unknown_) {
      list += fmt::format("\n  {} in node {}", in_quotes(name),
                          in_quotes(origin_of(*users[0]).node_name));
      list += users.size() > 1 ? fmt::format(" and {} more", users.size() - 1) : "";
    }
    fail(ErrorCode::not_implemented, "it uses {} that Tenon does not support:{}",
         unknown_.size() == 1 ? "an operator" : "operators", list);
  }

 private:
  void visit(const GraphMessage& graph) {
    for (const NodeMessage& node : graph.nodes) {
      ++counts_[full_name(node)];
      visit(node.attributes);
      const Meaning meaning = catalog_.find(node);
      if (meaning.function == nullptr && meaning.op == nullptr && meaning.custom == nullptr) {
        unknown_[full_name(node)].push_back(&node);
      } else if (meaning.function != nullptr && visited_.insert(meaning.function).second) {
        visit(meaning.function->defaults);
        visit(meaning.function->body);
      }
    }
  }

  void visit(const std::vector<AttributeMessage>& attributes) {
    for (const AttributeMessage& attribute : attributes) {
      if (attribute.graph) {
        visit(*attribute.graph);
      }
    }
  }

  const Catalog& catalog_;
  std::map<std::string, int64_t> counts_;
  std::map<std::string, std::vector<const NodeMessage*>> unknown_;
  std::unordered_set<const FunctionMessage*> visited_;
};

}  // namespace

Catalog::Catalog(const ModelMessage& file, std::span<const CustomOperator> custom_operators) {
  for (const CustomOperator& op : custom_operators) {
    const std::string_view domain = op.domain.empty() ? default_domain : op.domain;
    custom_operators_[{domain, op.name, ""}] = &op;
  }
  for (const FunctionMessage& function : file.functions) {
    const Key key{function.domain, function.name, function.overload};
    if (!functions_.emplace(key, &function).second) {
      fail(ErrorCode::invalid_graph, "the function {} is defined twice", in_quotes(function.name));
    }
  }
}

Meaning Catalog::find(const NodeMessage& node) const {
  const auto custom = custom_operators_.find({node.domain, node.operator_name, ""});
  if (custom != custom_operators_.end()) {
    return {.custom = custom->second};
  }
  const auto function = functions_.find({node.domain, node.operator_name, node.overload});
  if (function != functions_.end()) {
    return {.function = function->second};
  }
  const Operator* op = find_operator(full_name(node));
  // tenon.torch writes the few internal operators of that domain.
  return {.op = op != nullptr && (!op->internal || node.domain == "ai.tenon") ? op : nullptr};
}

const Opsets& newest_opsets() {
  static const Opsets newest = {{"ai.onnx", 29},
                                {"ai.onnx.ml", 5},
                                {"ai.onnx.preview", 1},
                                {"ai.onnx.preview.training", 1},
                                {"com.microsoft", 1}};
  return newest;
}

int64_t newest_opset(std::string_view domain) {
  const auto found = newest_opsets().find(std::string(domain));
  return found == newest_opsets().end() ? 1 : found->second;
}

std::map<std::string, int64_t> survey(const GraphMessage& graph, const Catalog& catalog) {
  return Surveyor(catalog).survey(graph);
}

}  // namespace tenon::onnx
