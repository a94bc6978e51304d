#include "ops/framework/builder.h"

#include "base/error.h"
#include "base/numeric/elements.h"
#include "ops/framework/inference.h"

namespace tenon {

Node& Builder::add_node(const Operator& op, std::vector<Value*> inputs, Attributes attributes,
                        size_t output_count) {
  Node node{&op, origin_, std::move(attributes), std::move(inputs), {}};
  std::vector<Fact> outputs = infer(node, facts_at_load(node), output_count);
  return graph_.insert(position_, std::move(node), std::move(outputs));
}

Value* Builder::add(std::string_view name, std::vector<Value*> inputs, Attributes attributes) {
  return add_node(*find_operator(name), std::move(inputs), std::move(attributes), 1).output();
}

Value* Builder::scalar(ElementType type, double value) {
  return constant(make_tensor<double>(type, {}, {value}));
}

Value* Builder::integers(const Integers& values) {
  return constant(Tensor::from({std::ssize(values)}, values));
}

Value* Builder::cast(Value* value, ElementType type) {
  // The hook knows which casts are none, and which go through text.
  constexpr int64_t opset = 19;
  Import node{*this, opset, {value}, {{"to", static_cast<int64_t>(type)}}, 1, 1};
  find_operator("Cast")->import(node);
  return node.results[0];
}

Value* Builder::reshape(Value* value, const Integers& shape) {
  return add("Reshape", {value, integers(shape)});
}

Value* Builder::slice(Value* value, int64_t axis, int64_t start, int64_t end) {
  return add("Slice", {value, integers({start}), integers({end}), integers({axis})});
}

Value* Builder::size_along(Value* tensor, int64_t axis) {
  return add("Gather", {add("Shape", {tensor}), constant(Tensor::from<int64_t>({}, {axis}))});
}

// With a known rank, shape inference alone reduces these nodes to constants.
Value* Builder::rank_of(Value* tensor) {
  return add("Size", {add("Shape", {tensor})});
}

Value* Builder::axes_from(int64_t first, Value* tensor) {
  constexpr ElementType int64 = ElementType::int64;
  Value* end = first < 0 ? scalar(int64, 0) : rank_of(tensor);
  return add("Range", {scalar(int64, static_cast<double>(first)), end, scalar(int64, 1)});
}

Value* Builder::align_to_axis(Value* value, Value* tensor, int64_t axis) {
  constexpr ElementType int64 = ElementType::int64;
  if (axis < -max_rank || axis > max_rank) {
    reject("axis {} is out of range for any tensor", axis);
  }
  Value* rank = scalar(int64, static_cast<double>(-axis));
  if (axis >= 0) {
    rank = add("Add", {rank_of(tensor), rank});
  }
  return add("Unsqueeze", {value, add("Range", {rank_of(value), rank, scalar(int64, 1)})});
}

void Import::remark(std::string text) const {
  if (remarks != nullptr) {
    remarks->push_back(std::move(text));
  }
}

Value* Import::required(size_t index) const {
  if (input(index) == nullptr) {
    reject("input {} is missing", index);
  }
  return inputs[index];
}

void Import::set_input(size_t index, Value* value) {
  inputs.resize(std::max(inputs.size(), index + 1));
  inputs[index] = value;
}

void Import::move_to_input(std::string_view attribute, size_t index) {
  if (attributes.has(attribute)) {
    set_input(index, builder.integers(attributes.required<Integers>(attribute)));
    attributes.erase(attribute);
  }
}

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

std::vector<Value*> delegate(const Import& node, std::string_view name, std::vector<Value*> inputs,
                             Attributes attributes, size_t output_count) {
  Import inner = node;
  inner.attributes = std::move(attributes);
  inner.output_count = output_count;
  inner.outputs_read = output_count;
  inner.results.clear();
  return import_as(inner, name, std::numeric_limits<int64_t>::max(), std::move(inputs));
}

Value* add_if_present(Builder& builder, Value* value, Value* addend) {
  return addend == nullptr ? value : builder.add("Add", {value, addend});
}

}  // namespace tenon
