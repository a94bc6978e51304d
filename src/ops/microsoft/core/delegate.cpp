#include "ops/microsoft/core/delegate.h"

#include "base/error.h"

namespace tenon {

std::vector<Value*> delegate(const Import& node, std::string_view name, std::vector<Value*> inputs,
                             Attributes attributes, size_t output_count) {
  const Operator* op = find_operator(name);
  if (op == nullptr) {
    fail(ErrorCode::not_implemented, "it needs the operator {}", name);
  }
  Import inner = node;
  inner.opset = std::numeric_limits<int64_t>::max();
  inner.inputs = std::move(inputs);
  inner.attributes = std::move(attributes);
  inner.output_count = output_count;
  inner.outputs_read = output_count;
  inner.results.clear();
  if (op->import != nullptr) {
    op->import(inner);
  }
  if (!inner.results.empty()) {
    return inner.results;
  }
  return node.builder.add_node(*op, inner.inputs, inner.attributes, inner.output_count).outputs;
}

Value* add_if_present(Builder& builder, Value* value, Value* addend) {
  return addend == nullptr ? value : builder.add("Add", {value, addend});
}

}  // namespace tenon
