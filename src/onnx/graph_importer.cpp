#include "onnx/graph_importer.h"

#include "base/text/text.h"
#include "onnx/attribute_reader.h"
#include "onnx/node_order.h"
#include "ops/autodiff/gradient.h"
#include "ops/framework/custom.h"
#include "ops/framework/subgraph.h"

namespace tenon::onnx {
namespace {

void check_signature(const Operator& op, const Import& node) {
  for (size_t index = 0; index < op.min_inputs; ++index) {
    if (node.input(index) == nullptr) {
      fail(ErrorCode::invalid_graph, "input {} is missing", index);
    }
  }
  if (node.inputs.size() > op.max_inputs) {
    fail(ErrorCode::invalid_graph, "it has {} inputs, and takes at most {}", node.inputs.size(),
         op.max_inputs);
  }
  if (node.output_count == 0 || node.output_count > op.max_outputs) {
    fail(ErrorCode::invalid_graph, "it cannot have {} outputs", node.output_count);
  }
}

/// Ignoring an attribute from a newer opset could give a wrong answer, so only those go that ONNX
/// Runtime ignores too.
void drop_unknown_attributes(const Operator& op, Import& node) {
  const auto known = split(op.attributes, ' ');
  const auto is_listed = [&](std::string_view name) { return std::ranges::count(known, name) > 0; };
  std::vector<std::string> unknown;
  for (const auto& [name, value] : node.attributes.entries()) {
    if (!is_listed(name)) {
      unknown.push_back(name);
    }
  }
  for (const std::string& name : unknown) {
    if (!is_listed("*") && !name.starts_with("__")) {
      fail(ErrorCode::invalid_graph, "it has no attribute {}", in_quotes(name));
    }
    node.remark(fmt::format("its unknown attribute {} is ignored", in_quotes(name)));
    node.attributes.erase(name);
  }
}

std::vector<Fact> declared_facts(const std::vector<ValueInfoMessage>& messages) {
  std::vector<Fact> facts;
  facts.reserve(messages.size());
  for (const ValueInfoMessage& message : messages) {
    facts.push_back(declared_fact(read_type(message.type)));
  }
  return facts;
}

}  // namespace

/// A graph attribute of the node that is being added to `frame`.
class GraphImporter::WrittenGraph final : public GraphAttribute {
 public:
  WrittenGraph(GraphImporter& importer, BoundAttribute attribute, Frame& frame)
      : importer_(importer),
        name_(attribute.message->name),
        graph_(*attribute.message->graph),
        scope_(*attribute.scope),
        frame_(frame) {}

  std::vector<Fact> declared_inputs() const override { return declared_facts(graph_.inputs); }
  std::vector<Fact> declared_outputs() const override { return declared_facts(graph_.outputs); }

  std::vector<Value*> inline_on(std::span<Value* const> inputs) const override {
    return add_to(frame_, inputs);
  }

  std::vector<Value*> build(Subgraph& subgraph) const override {
    Frame frame{subgraph.graph, &frame_};
    const std::vector<Value*> arguments = subgraph.graph.inputs();
    for (Value* output : add_to(frame, arguments)) {
      subgraph.graph.add_output(output);
    }
    subgraph.graph.erase_dead_nodes();
    for (size_t index = 0; index < arguments.size(); ++index) {
      subgraph.input_names.emplace_back(graph_.inputs[index].name);
    }
    std::vector<Value*> captured;
    for (const auto& [name, outer] : frame.captures) {
      subgraph.input_names.emplace_back(name);
      captured.push_back(outer);
    }
    return captured;
  }

 private:
  std::vector<Value*> add_to(Frame& frame, std::span<Value* const> inputs) const {
    Scope scope{frame, scope_.call, &scope_};
    std::vector<Value*> outputs;
    at_place(std::string(name_), [&] { outputs = importer_.add_graph(graph_, inputs, scope); });
    return outputs;
  }

  GraphImporter& importer_;
  std::string_view name_;
  const GraphMessage& graph_;
  const Scope& scope_;
  Frame& frame_;
};

std::string GraphImporter::warning() const {
  std::vector<std::string> sentences;
  sentences.reserve(remarks_.size());
  for (const auto& [remark, place] : remarks_) {
    sentences.push_back(fmt::format("{}: {}", place, remark));
  }
  return join(sentences, "; ");
}

std::map<std::string_view, Tensor> GraphImporter::read_initializers(const GraphMessage& graph) {
  std::map<std::string_view, Tensor> tensors;
  for (const InitializerMessage& initializer : graph.initializers) {
    Tensor& tensor = tensors[initializer.name];
    at_place("initialiser " + in_quotes(initializer.name), [&] {
      tensor = initializer.is_sparse ? read_sparse_tensor(reader_, initializer.bytes)
                                     : reader_.read_initializer(initializer.bytes);
    });
    info_.parameters += tensor.size();
  }
  return tensors;
}

std::vector<Value*> GraphImporter::add_graph(const GraphMessage& graph,
                                             std::span<Value* const> inputs, Scope& scope) {
  std::map<std::string_view, Tensor> initializers = read_initializers(graph);
  // Old files list their initialisers after the real inputs.
  size_t needed = graph.inputs.size();
  while (needed > inputs.size() && initializers.contains(graph.inputs[needed - 1].name)) {
    --needed;
  }
  if (needed != inputs.size()) {
    fail(ErrorCode::invalid_graph, "it takes {} inputs, and is given {}", needed, inputs.size());
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    scope.define(graph.inputs[index].name, inputs[index]);
    initializers.erase(graph.inputs[index].name);
  }
  for (const auto& [name, tensor] : initializers) {
    scope.define(name, scope.frame.graph.add_constant(tensor));
  }
  return add_nodes(graph, scope);
}

std::vector<Value*> GraphImporter::add_nodes(const GraphMessage& graph, Scope& scope) {
  const std::unordered_set<std::string_view> names_read = names_read_in(graph);
  for (const NodeMessage* node : in_running_order(graph.nodes)) {
    const std::vector<std::string_view>& names = node->outputs;
    size_t outputs_read = names.size();
    while (outputs_read > 0 && !names_read.contains(names[outputs_read - 1])) {
      --outputs_read;
    }
    at_place(origin_of(*node).description(), [&] {
      const std::vector<Value*> results = add_node(*node, outputs_read, scope);
      if (observer && scope.call.prefix.empty()) {
        observer(*node, scope, results);
      }
      for (size_t index = 0; index < std::min(results.size(), names.size()); ++index) {
        if (!names[index].empty()) {
          scope.define(names[index], results[index]);
        }
      }
    });
  }
  std::vector<Value*> outputs;
  for (const ValueInfoMessage& output : graph.outputs) {
    at_place("output " + in_quotes(output.name), [&] {
      if (outputs.emplace_back(scope.look_up(output.name)) == nullptr) {
        fail(ErrorCode::invalid_graph, "it is an input that the call leaves out");
      }
    });
  }
  return outputs;
}

Attributes GraphImporter::read_attributes(const NodeMessage& message, const Scope& scope) {
  Attributes attributes;
  for (const auto& [name, bound] : scope.bind(message)) {
    if (bound.message->graph) {
      const std::shared_ptr<const GraphAttribute> graph =
          std::make_shared<const WrittenGraph>(*this, bound, scope.frame);
      attributes.set(name, std::any(graph));
      continue;
    }
    Attribute value = read_attribute(reader_, bound.message->bytes);
    // A node outlives the file. A Constant becomes a weight, and those are copied later.
    if (auto* tensor = std::get_if<Tensor>(&value);
        tensor != nullptr && message.operator_name != "Constant") {
      *tensor = tensor->clone();
    }
    attributes.set(name, std::move(value));
  }
  return attributes;
}

std::vector<Value*> GraphImporter::add_node(const NodeMessage& message, size_t outputs_read,
                                            const Scope& scope) {
  std::vector<Value*> inputs;
  inputs.reserve(message.inputs.size());
  for (const std::string_view name : message.inputs) {
    inputs.push_back(name.empty() ? nullptr : scope.look_up(name));
  }
  const Meaning meaning = catalog_.find(message);
  if (meaning.function != nullptr) {
    return call_function(*meaning.function, message, std::move(inputs), scope);
  }

  Origin origin = origin_of(message);
  origin.node_name.insert(0, scope.call.prefix);
  Graph& graph = scope.frame.graph;
  Builder builder(graph, graph.nodes().end(), std::move(origin));
  Import node{
      builder,     0, std::move(inputs), read_attributes(message, scope), message.outputs.size(),
      outputs_read};
  const auto opset = scope.call.opsets.find(std::string(message.domain));
  // ONNX Runtime takes the newest opset of a domain that the model does not import.
  node.opset = opset != scope.call.opsets.end() ? opset->second : newest_opset(message.domain);
  if (meaning.custom != nullptr) {
    return add_custom_node(*meaning.custom, node,
                           {origin_of(message).node_name, message.inputs, message.outputs});
  }
  const Operator& op = *meaning.op;
  std::vector<std::string> remarks;
  node.remarks = &remarks;
  check_signature(op, node);
  drop_unknown_attributes(op, node);
  if (op.name == gradient_operator) {
    for (const std::string& name : gradient_operand_names(node.attributes)) {
      node.inputs.push_back(scope.look_up(name));
    }
  }
  const int64_t nodes_before = std::ssize(graph.nodes());
  if (op.import != nullptr) {
    op.import(node);
  }
  for (std::string& remark : remarks) {
    remarks_.try_emplace(std::move(remark), origin_of(message).description());
  }
  gradient_allowance_ += gradient_nodes_per_node;
  gradient_allowance_ -=
      op.name == gradient_operator ? std::ssize(graph.nodes()) - nodes_before : 0;
  if (gradient_allowance_ < 0) {
    fail(ErrorCode::invalid_graph,
         "the model's gradients add more than {} nodes, and {} for each of its own",
         spare_gradient_nodes, gradient_nodes_per_node);
  }
  if (node.results.empty()) {
    return builder.add_node(op, node.inputs, node.attributes, node.output_count).outputs;
  }
  return std::move(node.results);
}

std::vector<Value*> GraphImporter::call_function(const FunctionMessage& function,
                                                 const NodeMessage& message,
                                                 std::vector<Value*> inputs, const Scope& scope) {
  const GraphMessage& body = function.body;
  if (message.outputs.size() > body.outputs.size()) {
    fail(ErrorCode::invalid_graph, "it has {} outputs, and its function gives {}",
         message.outputs.size(), body.outputs.size());
  }
  inputs.resize(std::max(inputs.size(), body.inputs.size()));
  Call call{function.opsets, scope.bind(message),
            scope.call.prefix + origin_of(message).node_name + "/"};
  // For a domain that the function does not import itself.
  call.opsets.insert(scope.call.opsets.begin(), scope.call.opsets.end());
  Scope inner{scope.frame, call};
  for (const AttributeMessage& fallback : function.defaults) {
    call.attributes.emplace(fallback.name, BoundAttribute{&fallback, &inner});
  }
  return add_graph(body, inputs, inner);
}

}  // namespace tenon::onnx
