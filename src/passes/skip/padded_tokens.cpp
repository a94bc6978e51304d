// Packs the tokens that matter, so that the steps between two attentions never see the padding.

#include "ops/attention/kept_tokens.h"
#include "ops/shape/shape.h"
#include "passes/rules.h"
#include "passes/skip/padding_proof.h"
#include "passes/skip/rows.h"

namespace tenon {
namespace {

/// Moves the nodes that `values` need to the front. Returns the place after them.
Graph::Position bring_forward(Graph& graph, const std::vector<Value*>& values) {
  std::list<Node>& nodes = graph.nodes();
  std::unordered_set<const Value*> needed(values.begin(), values.end());
  std::list<Node> early;
  for (auto after = nodes.end(); after != nodes.begin();) {
    const auto node = std::prev(after);
    if (std::ranges::any_of(node->outputs, [&](Value* each) { return needed.contains(each); })) {
      needed.insert(node->inputs.begin(), node->inputs.end());
      early.splice(early.begin(), nodes, node);
    } else {
      after = node;
    }
  }
  const auto rest = nodes.begin();
  nodes.splice(rest, early);
  return rest;
}

const Node& choose_tokens(Graph& graph, const PaddingProof& proof) {
  std::vector<Value*> inputs = proof.masks;
  inputs.insert(inputs.end(), proof.weights.begin(), proof.weights.end());
  Builder builder(graph, bring_forward(graph, inputs), {"KeptTokens", "padding"});
  const auto listed = [&](const Dims& sizes) {
    return add_sizes(builder, {std::ssize(sizes)}, sizes);
  };
  inputs.insert(inputs.begin(), {listed(proof.batch_sizes), listed(proof.lengths)});
  const Attributes attributes = {{"masks", int64_t{std::ssize(proof.masks)}},
                                 {"first_read", proof.first_read},
                                 {"last_read", proof.last_read}};
  return builder.add_node(*find_operator("KeptTokens"), inputs, attributes,
                          KeptTokens::output_count);
}

/// Gives each spoiled value a twin, and the nodes that end the spoiling read those.
class Packer {
 public:
  Packer(Graph& graph, const PaddingProof& proof)
      : graph_(graph), proof_(proof), kept_(choose_tokens(graph, proof).outputs) {}

  void rebuild(Graph::Position node) {
    Graph::follow_replacements(node->inputs);
    const auto tokens = proof_.spoiled.find(node->output());
    const auto is_spoiled = [&](const Value* value) { return proof_.spoiled.contains(value); };
    if (!is_spoiled(node->output()) && std::ranges::none_of(node->inputs, is_spoiled)) {
      return;
    }
    const bool is_packed = is_spoiled(node->output()) && tokens->second.is_packed;
    Builder builder(graph_, node, node->origin);
    const std::vector<Value*> twins =
        builder
            .add_node(*node->op, inputs_for(builder, *node, is_packed), node->attributes,
                      node->outputs.size())
            .outputs;
    for (size_t index = 0; index < twins.size(); ++index) {
      Value* output = node->outputs[index];
      if (!is_packed) {
        twins[index]->fact = output->fact;
      }
      if (is_spoiled(output)) {
        (is_packed ? packed_ : padded_)[output] = twins[index];
      } else {
        graph_.replace(output, twins[index]);
      }
    }
  }

  void zero_padding_of(Value* output) {
    Builder builder(graph_, graph_.nodes().end(), output->producer->origin);
    Value* zero = builder.scalar(output->fact.type, 0);
    Value* zeroed =
        builder.add("Where", {kept_[KeptTokens::is_seen], padded(builder, output), zero});
    zeroed->fact = output->fact;
    graph_.replace(output, zeroed);
  }

 private:
  std::vector<Value*> inputs_for(Builder& builder, const Node& node, bool is_packed) {
    std::vector<Value*> inputs = node.inputs;
    const InputSet rows = is_packed ? row_inputs_of(node) : InputSet();
    for (size_t index = 0; index < inputs.size(); ++index) {
      Value*& input = inputs[index];
      const bool varies = rows.contains(index) && input != nullptr && !is_shared_by_tokens(input);
      input = varies ? packed(builder, input) : padded(builder, input);
    }
    if (is_operator(node, "FusedAttention")) {
      inputs.push_back(kept_[KeptTokens::lengths]);
    }
    return inputs;
  }

  Value* packed(Builder& builder, Value* value) {
    if (!packed_.contains(value)) {
      Value* whole = padded(builder, value);
      packed_[value] = builder.add("TakeTokens", {whole, kept_[KeptTokens::rows]});
    }
    return packed_[value];
  }

  Value* padded(Builder& builder, Value* value) {
    if (!proof_.spoiled.contains(value)) {
      return value;
    }
    Value*& twin = padded_[value];
    if (twin == nullptr) {
      twin = builder.add("TakeTokens", {packed_.at(value), kept_[KeptTokens::places]});
      twin->fact = value->fact;
    }
    return twin;
  }

  Graph& graph_;
  const PaddingProof& proof_;
  std::vector<Value*> kept_;
  std::unordered_map<const Value*, Value*> packed_;
  std::unordered_map<const Value*, Value*> padded_;
};

}  // namespace

bool skip_padded_tokens(Graph& graph, bool zeroes_outputs) {
  const auto attends = [](const Node& node) { return is_operator(node, "FusedAttention"); };
  const std::optional<PaddingProof> proof = std::ranges::any_of(graph.nodes(), attends)
                                                ? prove_padding_unread(graph, zeroes_outputs)
                                                : std::nullopt;
  if (!proof) {
    return false;
  }
  Packer packer(graph, *proof);
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    packer.rebuild(node);
  }
  for (Value* output : graph.outputs()) {
    if (proof->spoiled.contains(output) && output->replacement == nullptr) {
      packer.zero_padding_of(output);
    }
  }
  graph.erase_dead_nodes();
  return true;
}

}  // namespace tenon
