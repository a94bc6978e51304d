#include "tools/convert/analysis.h"

#include <cstdlib>

#include "onnx/graph_importer.h"
#include "passes/rules.h"
#include "passes/simplify/fold_budget.h"

namespace tenon::conversion {
namespace {

/// No constant of floats or quantised values that decides a shape or makes a pattern is larger.
constexpr int64_t most_real_elements = 1024;

/// Imports a graph one node at a time.
struct NodeImporter {
  NodeImporter(const Draft& draft, const onnx::Opsets& opsets, Graph& graph)
      : catalog(draft.document.model, draft.custom_operators),
        importer(catalog, draft.document.reader, info),
        frame{graph},
        call{opsets},
        scope{frame, call} {}

  /// Defines the outputs. Only those in `wanted` need be computed.
  std::vector<Value*> add(const NodeMessage& node, FunctionRef<bool(Name)> wanted) {
    GraphMessage alone{{node}, {}, {}, {}, {}};
    for (const Name output : node.outputs) {
      if (!output.empty() && wanted(output)) {
        alone.outputs.push_back({output, {}});
      }
    }
    onnx::survey(alone, catalog);
    return importer.add_nodes(alone, scope);
  }

  ModelInfo info;
  onnx::Catalog catalog;
  onnx::GraphImporter importer;
  onnx::Frame frame;
  onnx::Call call;
  onnx::Scope scope;
};

bool needs_stand_in(const Weight& weight) {
  return weight.size() > most_real_elements &&
         (is_float(weight.type) || (is_integer(weight.type) && bits_of(weight.type) <= 8));
}

class Analyzer {
 public:
  explicit Analyzer(Draft& draft)
      : draft_(draft), importer_(draft, draft.document.model.opsets, analysis_.graph) {}

  Analysis analyze() && {
    const GraphMessage& graph = draft_.graph();
    for (const auto& declared : {onnx::declared_values(graph), graph.outputs}) {
      for (const onnx::ValueInfoMessage& value : declared) {
        declared_types_[value.name] =
            draft_.document.retyped.contains(value.name) ? "" : value.type;
      }
    }
    for (const onnx::ValueInfoMessage& input : graph.inputs) {
      add_opaque(input.name, input.type);
    }
    add_constants();
    importer_.importer.observer = [&](const auto&... event) { observe(event...); };
    const NameSet read = onnx::names_read_in(graph);
    for (const NodeMessage& node : graph.nodes) {
      if (!try_to_add(node, read)) {
        pass_over(node);
      }
    }
    for (const onnx::ValueInfoMessage& output : graph.outputs) {
      keep_alive(output.name);
    }
    analysis_.graph.erase_dead_nodes();
    return std::move(analysis_);
  }

 private:
  void define(Name name, Value* value) {
    importer_.scope.define(name, value);
    analysis_.facts[name] = value->fact;
  }

  void observe(const NodeMessage& node, const onnx::Scope& scope, std::span<Value* const> results) {
    // The inputs of a subgraph are no node's results.
    for (const Name input : node.inputs) {
      if (!input.empty()) {
        analysis_.facts.try_emplace(input, scope.look_up(input)->fact);
      }
    }
    for (size_t index = 0; index < std::min(results.size(), node.outputs.size()); ++index) {
      if (results[index] != nullptr && !node.outputs[index].empty()) {
        analysis_.facts[node.outputs[index]] = results[index]->fact;
      }
    }
    if (!input_of(node, 0).empty() && !results.empty() &&
        scope.look_up(node.inputs[0]) == results[0]) {
      analysis_.idle_nodes.insert(node.name);
    }
  }

  /// A value of which only its declared type is known, if that.
  void add_opaque(Name name, std::string_view type) {
    ValueInfo info;
    try {
      info = onnx::read_type(type);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_implemented) {
        throw;
      }
    }
    if (info.type == ElementType::undefined) {
      unknown_.insert(name);
      return;
    }
    Graph& graph = analysis_.graph;
    Fact fact = onnx::declared_fact(info, graph.inputs().size());
    if (!draft_.inputs.contains(name) && fact.shape) {
      // A declared size may be that of the exporter's example alone.
      std::ranges::generate(*fact.shape, Dim::unknown_size);
    }
    define(name, graph.add_input(fact));
  }

  void add_constants() {
    const auto& weights = draft_.document.weights;
    int64_t largest = 0;
    for (const auto& [name, weight] : weights) {
      largest =
          std::max(largest, needs_stand_in(weight) ? weight.size() * width_of(weight.type) : 0);
    }
    // Memory that is never written costs nothing. Each weight starts at an address of its own.
    constexpr size_t spacing = 8;
    const std::shared_ptr<void> zeros(std::calloc(largest + spacing * (weights.size() + 1), 1),
                                      [](void* memory) { std::free(memory); });
    if (!zeros) {
      throw std::bad_alloc();
    }
    for (const auto& [name, weight] : weights) {
      if (draft_.inputs.contains(name)) {
        continue;
      }
      Tensor tensor;
      if (needs_stand_in(weight)) {
        char* start = static_cast<char*>(zeros.get()) + spacing * analysis_.stand_ins.size();
        analysis_.stand_ins[start] = name;
        tensor = Tensor::borrow(weight.type, weight.shape, start, zeros);
      } else {
        tensor = weight.view ? weight.view() : weight.load();
      }
      define(name, analysis_.graph.add_constant(tensor));
    }
  }

  bool try_to_add(const NodeMessage& node, const NameSet& read) {
    if (std::ranges::any_of(node.names_read, [&](Name name) { return unknown_.contains(name); })) {
      return false;
    }
    try {
      importer_.add(node, [&](Name name) { return read.contains(name); });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_implemented) {
        throw;
      }
      return false;
    }
    return true;
  }

  void pass_over(const NodeMessage& node) {
    for (const Name name : node.names_read) {
      keep_alive(name);
    }
    for (const Name output : node.outputs) {
      if (!output.empty()) {
        add_opaque(output, declared_types_[output]);
      }
    }
  }

  void keep_alive(Name name) {
    if (!name.empty() && !unknown_.contains(name)) {
      analysis_.graph.add_output(importer_.scope.look_up(name));
    }
  }

  Draft& draft_;
  Analysis analysis_;
  NodeImporter importer_;
  std::unordered_map<Name, std::string_view> declared_types_;
  NameSet unknown_;
};

}  // namespace

const Fact* Analysis::fact(Name value) const {
  const auto found = facts.find(value);
  return found == facts.end() ? nullptr : &found->second;
}

bool Analysis::is_float32(Name value) const {
  const Fact* known = fact(value);
  return known != nullptr && known->type == ElementType::float32 && known->wrapping.is_plain();
}

Analysis analyze(Draft& draft) {
  return Analyzer(draft).analyze();
}

std::optional<std::vector<Tensor>> compute_constants(const Draft& draft, const NodeMessage& node,
                                                     const onnx::Opsets& opsets,
                                                     std::span<const Weight> inputs) {
  Graph graph;
  NodeImporter importer(draft, opsets, graph);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Name name = node.inputs[index];
    if (!name.empty() && !importer.scope.values.contains(name)) {
      importer.scope.define(name, graph.add_constant(inputs[index].load()));
    }
  }
  try {
    for (Value* result : importer.add(node, [](Name) { return true; })) {
      graph.add_output(result);
    }
    const FoldBudget budget(graph);
    apply_rules(graph, {refresh_facts, fold_constants});
  } catch (const Error& error) {
    // The node may be in a branch that never runs.
    if (error.code() == ErrorCode::out_of_memory) {
      throw;
    }
    return std::nullopt;
  }
  std::vector<Tensor> results;
  for (const Value* output : graph.outputs()) {
    if (!output->fact.constant || !output->fact.wrapping.is_plain()) {
      return std::nullopt;
    }
    results.push_back(*output->fact.constant);
  }
  return results;
}

}  // namespace tenon::conversion
