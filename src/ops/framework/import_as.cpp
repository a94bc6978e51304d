#include "ops/framework/import_as.h"

#include "base/error.h"

namespace tenon {

std::vector<Value*> import_as(const Import& node, std::string_view name, int64_t opset,
                              std::vector<Value*> inputs) {
  const Operator* op = find_operator(name);
  if (op == nullptr) {
    fail(ErrorCode::not_implemented, "it needs the operator {}", name);
  }
  Import inner = node;
  inner.opset = opset;
  inner.inputs = std::move(inputs);
  if (op->import != nullptr) {
    op->import(inner);
  }
  if (!inner.results.empty()) {
    return inner.results;
  }
  return node.builder.add_node(*op, inner.inputs, inner.attributes, inner.output_count).outputs;
}

}  // namespace tenon
