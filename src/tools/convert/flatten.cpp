// Brings a document into the form that Draft describes, by copying its graph.

#include "base/text/text.h"
#include "onnx/catalog.h"
#include "onnx/node_order.h"
#include "onnx/wire.h"
#include "tools/convert/steps.h"

namespace tenon::conversion {
namespace {

/// What the nodes of one call of a function share. The main graph counts as one.
struct Call {
  std::string prefix{};
  std::map<Name, AttributeMessage> attributes{};
};

/// The new names of one graph or function.
struct Renaming {
  const Call& call;
  const Renaming* outer = nullptr;
  std::unordered_map<Name, Name> names{};
  /// The old names that have their value already. A function's outputs are renamed before that.
  NameSet defined{};

  Name look_up(Name name) const {
    for (const Renaming* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) {
        return found->second;
      }
    }
    return name;
  }
};

class Flattener {
 public:
  Flattener(Draft& draft, bool inlines_functions)
      : draft_(draft),
        model_(draft.document.model),
        catalog_(model_, draft.custom_operators),
        inlines_functions_(inlines_functions) {}

  void flatten() {
    onnx::check_expansion(model_.graph, catalog_);
    const Call call;
    Renaming renaming{call};
    for (const auto& [name, weight] : draft_.document.weights) {
      define(name, renaming);
    }
    model_.graph = copy_graph(model_.graph, renaming);
    if (inlines_functions_ && !has_calls_left_) {
      model_.functions.clear();
    }
  }

 private:
  Name define(Name name, Renaming& renaming) {
    renaming.defined.insert(name);
    if (!name.empty() && !renaming.names.contains(name)) {
      renaming.names[name] = draft_.new_value(renaming.call.prefix + std::string(name));
    }
    return renaming.look_up(name);
  }

  GraphMessage copy_graph(const GraphMessage& graph, Renaming& renaming) {
    GraphMessage copy{{}, {}, {}, graph.outputs, graph.bytes};
    for (const onnx::InitializerMessage& initializer : graph.initializers) {
      draft_.document.weights[define(initializer.name, renaming)] =
          Weight::stored(draft_.document.reader, initializer);
    }
    for (onnx::ValueInfoMessage input : graph.inputs) {
      input.name = define(input.name, renaming);
      // Old files had to list their initialisers as inputs.
      if (model_.ir_version < 4 && draft_.document.weights.contains(input.name)) {
        continue;
      }
      copy.inputs.push_back(input);
    }
    copy_nodes(graph, renaming, copy.nodes);
    for (onnx::ValueInfoMessage& output : copy.outputs) {
      output.name = renaming.look_up(output.name);
      // A subgraph may not give a value from around it, which its constants now are.
      if (renaming.outer != nullptr && draft_.document.weights.contains(output.name)) {
        output.name =
            draft_.append(copy.nodes, "Identity", {output.name}, std::string(output.name));
      }
    }
    return copy;
  }

  void copy_nodes(const GraphMessage& graph, Renaming& renaming, Nodes& copies) {
    // A graph has the first claim to its names, before its subgraphs.
    for (const NodeMessage& node : graph.nodes) {
      for (const Name output : node.outputs) {
        if (!output.empty() && renaming.defined.contains(output)) {
          fail(ErrorCode::invalid_graph, "{}: the name {} is defined twice",
               onnx::origin_of(node).description(), in_quotes(output));
        }
        define(output, renaming);
      }
    }
    for (const NodeMessage* node : onnx::in_running_order(graph.nodes)) {
      NodeMessage copy = copy_node(*node, renaming);
      const onnx::FunctionMessage* function = catalog_.find(copy).function;
      if (function != nullptr && inlines_functions_ && shares_opsets(*function)) {
        inline_call(copy, *function, copies);
      } else if (!hoist_constant(copy)) {
        has_calls_left_ = has_calls_left_ || function != nullptr;
        copies.push_back(std::move(copy));
      }
    }
  }

  NodeMessage copy_node(const NodeMessage& node, const Renaming& renaming) {
    NodeMessage copy = node;
    copy.name = draft_.new_node_name(renaming.call.prefix + onnx::origin_of(node).node_name);
    for (Names* names : {&copy.inputs, &copy.outputs}) {
      for (Name& name : *names) {
        name = renaming.look_up(name);
      }
    }
    copy.attributes.clear();
    for (const AttributeMessage& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        copy.attributes.push_back(copy_attribute(attribute, renaming));
      } else if (renaming.call.attributes.contains(attribute.reference)) {
        // A graph from the caller reads the caller's names, which are already the new ones.
        copy.attributes.push_back(
            copy_attribute(renaming.call.attributes.at(attribute.reference), {renaming.call}));
        copy.attributes.back().name = attribute.name;
      }
    }
    return copy;
  }

  AttributeMessage copy_attribute(AttributeMessage attribute, const Renaming& renaming) {
    if (onnx::open_message(attribute.bytes).next(onnx::attribute_field::graphs)) {
      fail(ErrorCode::not_implemented, "attribute {} is a list of graphs, which is not supported",
           in_quotes(attribute.name));
    }
    if (attribute.graph) {
      Renaming inner{renaming.call, &renaming};
      attribute.graph = std::make_shared<GraphMessage>(copy_graph(*attribute.graph, inner));
    }
    return attribute;
  }

  /// The other forms of a Constant are small, and are left to folding.
  bool hoist_constant(const NodeMessage& node) {
    if (!draft_.is(node, "Constant") || node.outputs.size() != 1 || node.attributes.size() != 1) {
      return false;
    }
    const Name tensor = onnx::find_bytes(node.attributes[0].bytes, onnx::attribute_field::tensor);
    if (!tensor.empty()) {
      draft_.document.weights[node.outputs[0]] =
          Weight::stored(draft_.document.reader, {node.outputs[0], tensor});
    }
    return !tensor.empty();
  }

  /// An operator may mean something else in another opset.
  bool shares_opsets(const onnx::FunctionMessage& function) {
    return std::ranges::all_of(function.opsets, [&](const auto& opset) {
      return model_.opsets.insert(opset).first->second == opset.second;
    });
  }

  void inline_call(const NodeMessage& node, const onnx::FunctionMessage& function, Nodes& copies) {
    const GraphMessage& body = function.body;
    if (node.inputs.size() > body.inputs.size() || node.outputs.size() > body.outputs.size()) {
      fail(ErrorCode::invalid_graph, "{} has more inputs or outputs than its function",
           onnx::origin_of(node).description());
    }
    Call call{std::string(node.name) + "/"};
    for (const auto* attributes : {&node.attributes, &function.defaults}) {
      for (const AttributeMessage& attribute : *attributes) {
        call.attributes.emplace(attribute.name, attribute);
      }
    }
    Renaming renaming{call};
    for (size_t index = 0; index < body.inputs.size(); ++index) {
      renaming.names[body.inputs[index].name] = input_of(node, index);
      renaming.defined.insert(body.inputs[index].name);
    }
    Nodes handed_on;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const Name output = node.outputs[index];
      const Name result = body.outputs[index].name;
      if (!output.empty() && !renaming.names.emplace(result, output).second) {
        handed_on.push_back(draft_.make_node("Identity", {renaming.look_up(result)}, {output}));
      }
    }
    copy_nodes(body, renaming, copies);
    copies.insert(copies.end(), handed_on.begin(), handed_on.end());
  }

  Draft& draft_;
  onnx::ModelMessage& model_;
  onnx::Catalog catalog_;
  bool inlines_functions_;
  bool has_calls_left_ = false;
};

}  // namespace

void flatten(Draft& draft, bool inlines_functions) {
  onnx::ModelMessage& model = draft.document.model;
  if (model.graph.outputs.empty()) {
    fail(ErrorCode::invalid_graph, "its graph has no outputs");
  }
  Flattener(draft, inlines_functions).flatten();
  model.ir_version = std::max<int64_t>(model.ir_version, 4);
  for (const onnx::ValueInfoMessage& input : model.graph.inputs) {
    draft.inputs.insert(input.name);
  }
  draft.sweep();
}

}  // namespace tenon::conversion
