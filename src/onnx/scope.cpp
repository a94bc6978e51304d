#include "onnx/scope.h"

#include "base/error.h"
#include "base/text/text.h"
#include "ops/framework/subgraph.h"

namespace tenon::onnx {

Value* Frame::bring(std::string_view name, Value* value, const Frame& owner) {
  if (this == &owner || value == nullptr) {
    return value;
  }
  Value* outside = outer->bring(name, value, owner);
  Value*& stand_in = stand_ins[outside];
  if (stand_in == nullptr && outside->fact.constant) {
    stand_in = graph.add_constant(*outside->fact.constant);
  } else if (stand_in == nullptr) {
    stand_in = graph.add_input(as_input(outside->fact, graph.inputs().size()));
    captures.push_back({name, outside});
  }
  return stand_in;
}

void Scope::define(std::string_view name, Value* value) {
  if (!values.emplace(name, value).second) {
    fail(ErrorCode::invalid_graph, "the name {} is defined twice", in_quotes(name));
  }
}

Value* Scope::look_up(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->values.find(name); found != scope->values.end()) {
      return frame.bring(name, found->second, scope->frame);
    }
  }
  fail(ErrorCode::invalid_graph, "nothing defines {}", in_quotes(name));
}

std::map<std::string_view, BoundAttribute> Scope::bind(const NodeMessage& node) const {
  std::map<std::string_view, BoundAttribute> bound;
  for (const AttributeMessage& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      bound[attribute.name] = {&attribute, this};
    } else if (call.attributes.contains(attribute.reference)) {
      bound[attribute.name] = call.attributes.at(attribute.reference);
    }
  }
  return bound;
}

}  // namespace tenon::onnx
