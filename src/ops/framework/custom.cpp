// The node that stands for every operator that a user registers.

#include "ops/framework/custom.h"

#include "base/shape.h"
#include "base/text/text.h"
#include "ops/framework/computation.h"

namespace tenon {
namespace {

struct CustomCall {
  static constexpr std::string_view attribute = "call";

  CustomOperator op;
  NodeAttributes attributes;
};

const CustomCall& call_of(const Attributes& attributes) {
  return *attributes.attached<CustomCall>(CustomCall::attribute);
}

AttributeValue public_value(const std::string& name, const Attribute& attribute) {
  const auto convert = [&]<typename T>(const T& value) -> AttributeValue {
    if constexpr (!std::is_same_v<T, std::any>) {
      return value;
    } else if (const auto* tensors = std::any_cast<std::vector<Tensor>>(&value)) {
      return *tensors;
    } else {
      fail(ErrorCode::not_implemented,
           "attribute {} is a graph or a type, which is not supported for a custom operator",
           in_quotes(name));
    }
  };
  return std::visit(convert, attribute);
}

void custom_types(Inference& inference) {
  std::vector<ElementType> types = call_of(inference.attributes).op.output_types;
  types.resize(inference.outputs.size());
  for (size_t index = 0; index < types.size(); ++index) {
    const bool is_stated = types[index] != ElementType::undefined;
    if (!is_stated && !inference.has(0)) {
      reject("it has no first input, so register it with the type of output {}", index);
    }
    inference.set_type(is_stated ? types[index] : inference.input(0).type, index);
  }
}

template <typename Work>
auto call_user(Work work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail(ErrorCode::failure, "{}", error.what());
  }
}

void compute_custom(Computation& computation) {
  std::vector<Tensor> inputs(computation.inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    inputs[index] = computation.has(index) ? computation.tensor(index) : Tensor();
  }
  const CustomCall& call = call_of(computation.attributes());
  const std::vector<Tensor> outputs =
      call_user([&] { return call.op.compute(inputs, call.attributes); });
  const size_t count = computation.node.outputs.size();
  if (outputs.size() < count) {
    fail(ErrorCode::failure, "the node has {} outputs, and its function returned {}", count,
         outputs.size());
  }
  for (size_t index = 0; index < count; ++index) {
    const Tensor& output = outputs[index];
    if (output.type() != computation.output_type(index)) {
      fail(ErrorCode::failure,
           "its function returned {} for output {}, which must be {}; see output_types",
           output.description(), index, name_of(computation.output_type(index)));
    }
    if (std::ssize(output.shape()) > max_rank || (output.data() == nullptr && output.size() > 0)) {
      fail(ErrorCode::failure, "output {} has no memory, or more than {} axes", index, max_rank);
    }
    computation.results.emplace_back(output);
  }
}

CustomNode::Input describe_input(std::string_view name, const Value* value) {
  CustomNode::Input input{std::string(name)};
  if (value == nullptr) {
    return input;
  }
  input.type = value->fact.type;
  input.constant = value->fact.constant;
  if (value->fact.shape) {
    input.shape.emplace();
    for (const Dim& size : *value->fact.shape) {
      input.shape->push_back(size.is_constant() ? size.value() : -1);
    }
  }
  return input;
}

CustomOperator specialize(const CustomCall& call, const Import& node, const NodeNames& names) {
  CustomNode described{
      names.node, node.opset, {}, {names.outputs.begin(), names.outputs.end()}, call.attributes};
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    described.inputs.push_back(describe_input(names.inputs[index], node.inputs[index]));
  }
  CustomOperator special = call_user([&] { return call.op.specialize(described); });
  if (!special.compute) {
    fail(ErrorCode::failure, "its operator was specialised without a function");
  }
  return special;
}

}  // namespace

std::vector<Value*> add_custom_node(const CustomOperator& op, const Import& node,
                                    const NodeNames& names) {
  if (node.output_count == 0) {
    fail(ErrorCode::invalid_graph, "it has no outputs");
  }
  CustomCall call{op, {}};
  for (const auto& [name, attribute] : node.attributes.entries()) {
    call.attributes[name] = public_value(name, attribute);
  }
  if (op.specialize) {
    call.op = specialize(call, node, names);
  }
  Attributes attributes;
  attributes.set(CustomCall::attribute, std::any(std::move(call)));
  return node.builder.add_node(*find_operator("Custom"), node.inputs, attributes, node.output_count)
      .outputs;
}

constexpr auto custom_table = std::to_array<Operator>({
    {.name = "Custom",
     .internal = true,
     .traits = {.host_reason = "a custom operator is the caller's own code"},
     .types = custom_types,
     .compute = compute_custom},
});
extern constexpr OperatorTable custom_operators = custom_table;

}  // namespace tenon
