// The rewrites whose result is still ordinary ONNX, and that no runtime would rather do without.
// Fusions are left to the runtime, which knows its device.

#include "base/error.h"
#include "base/numeric/elements.h"
#include "onnx/node_order.h"
#include "tools/convert/analysis.h"
#include "tools/convert/steps.h"

namespace tenon::conversion {
namespace {

/// Folding may add this many bytes to the file. A larger constant is computed when it is written.
constexpr int64_t small_bytes = 4096;
constexpr int longest_fold_chain = 32;

class Simplifier {
 public:
  explicit Simplifier(Draft& draft)
      : draft_(draft), analysis_(analyze(draft)), readers_(draft.count_readers()) {}

  /// Returns whether anything changed.
  bool simplify() {
    merge_small_constants();
    simplify_graph(draft_.graph());
    return has_changed_;
  }

 private:
  using Subexpressions = std::unordered_map<std::string, Names>;

  Name resolve(Name name) const {
    for (auto found = aliases_.find(name); found != aliases_.end(); found = aliases_.find(name)) {
      name = found->second;
    }
    return name;
  }

  void merge_small_constants() {
    std::unordered_map<std::string, Name> seen;
    for (const auto& [name, weight] : draft_.document.weights) {
      if (draft_.inputs.contains(name) || weight.size() > max_tracked_elements ||
          weight.type == ElementType::string) {
        continue;
      }
      const Tensor tensor = weight.load();
      std::string key = tensor.description();
      key.append(static_cast<const char*>(tensor.data()), tensor.byte_size());
      if (const auto [first, is_new] = seen.emplace(std::move(key), name); !is_new) {
        aliases_[name] = first->second;
      }
    }
  }

  void simplify_graph(GraphMessage& graph) {
    Subexpressions known;
    const NameSet outputs = outputs_of(graph);
    for (NodeMessage& node : std::exchange(graph.nodes, {})) {
      for (Name& input : node.inputs) {
        input = resolve(input);
      }
      for (const AttributeMessage& attribute : node.attributes) {
        if (attribute.graph) {
          simplify_graph(*attribute.graph);
        }
      }
      const auto is_output = [&](Name name) { return outputs.contains(name); };
      const bool is_removed =
          inline_known_branch(node, graph.nodes) ||
          (std::ranges::none_of(node.outputs, is_output) && is_replaceable(node) &&
           (bypass(node) || fold(node) || merge_subexpression(node, known)));
      has_changed_ = has_changed_ || is_removed;
      if (!is_removed) {
        graph.nodes.push_back(std::move(node));
      }
    }
  }

  bool is_replaceable(const NodeMessage& node) const {
    const Operator* op = draft_.standard_operator(node);
    return op != nullptr && !has_subgraphs(node) && op->traits.randomness != Randomness::always &&
           !op->traits.is_marker;
  }

  bool has_one_result(const NodeMessage& node) const {
    return std::all_of(node.outputs.begin() + 1, node.outputs.end(),
                       [&](Name name) { return name.empty() || !readers_.contains(name); });
  }

  bool inline_known_branch(const NodeMessage& node, Nodes& nodes) {
    const Weight* condition = draft_.is(node, "If") ? draft_.constant(input_of(node, 0)) : nullptr;
    if (condition == nullptr || condition->size() != 1) {
      return false;
    }
    const Name taken =
        elements_of<int64_t>(condition->load())[0] != 0 ? "then_branch" : "else_branch";
    const auto branch = std::ranges::find(node.attributes, taken, &AttributeMessage::name);
    if (branch == node.attributes.end() || !branch->graph ||
        branch->graph->outputs.size() != node.outputs.size()) {
      return false;
    }
    // In old opsets, Identity takes nothing but tensors.
    for (const Name output : node.outputs) {
      if (const Fact* fact = analysis_.fact(output);
          fact == nullptr || !fact->wrapping.is_plain()) {
        return false;
      }
    }
    nodes.insert(nodes.end(), branch->graph->nodes.begin(), branch->graph->nodes.end());
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      nodes.push_back(draft_.make_node("Identity", {branch->graph->outputs[index].name},
                                       {node.outputs[index]}));
    }
    return true;
  }

  /// For an Identity, a Dropout that is off, a Cast to the same type and the like.
  bool bypass(const NodeMessage& node) {
    const bool hands_on = draft_.is(node, "Identity") || analysis_.idle_nodes.contains(node.name);
    if (!hands_on || input_of(node, 0).empty() || !has_one_result(node)) {
      return false;
    }
    // A name that the file never defined may be one that flattening has made.
    if (node.inputs[0] == node.outputs[0]) {
      fail(ErrorCode::invalid_graph, "{} reads a name that is not defined",
           onnx::origin_of(node).description());
    }
    aliases_[node.outputs[0]] = node.inputs[0];
    readers_[node.inputs[0]] += readers_[node.outputs[0]] - 1;
    return true;
  }

  bool fold(const NodeMessage& node) {
    const Fact* first = analysis_.fact(node.outputs[0]);
    if (node.outputs.size() == 1 && first != nullptr && first->constant &&
        first->type == ElementType::int64 && first->constant->size() <= max_tracked_elements) {
      draft_.document.weights[node.outputs[0]] = Weight::of(first->constant->clone());
      return true;
    }
    std::vector<Weight> inputs(node.inputs.size());
    int64_t read_bytes = 0;
    int64_t freed_bytes = 0;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Name name = node.inputs[index];
      if (name.empty()) {
        continue;
      }
      if (draft_.constant(name) == nullptr) {
        return false;
      }
      inputs[index] = *draft_.constant(name);
      read_bytes += inputs[index].byte_size();
      freed_bytes += readers_[name] == 1 ? inputs[index].byte_size() : 0;
    }
    std::vector<Weight> results;
    int64_t made_bytes = 0;
    for (const Name output : node.outputs) {
      const Fact* fact = analysis_.fact(output);
      if (fact == nullptr || !fact->fixed_shape()) {
        return false;
      }
      results.push_back({fact->type, fact->fixed_shape().value(), {}});
      made_bytes += results.back().byte_size();
    }
    if (!inputs.empty() && made_bytes > freed_bytes + small_bytes) {
      return false;
    }
    return read_bytes <= small_bytes ? fold_now(node, inputs)
                                     : fold_later(node, std::move(inputs), std::move(results));
  }

  bool fold_now(const NodeMessage& node, std::span<const Weight> inputs) {
    const auto results = compute_constants(draft_, node, draft_.document.model.opsets, inputs);
    for (size_t index = 0; results && index < results->size(); ++index) {
      draft_.document.weights[node.outputs[index]] = Weight::of((*results)[index].clone());
    }
    return results.has_value();
  }

  bool fold_later(const NodeMessage& node, std::vector<Weight> inputs,
                  std::vector<Weight> results) {
    const auto holds_numbers = [](const Weight& weight) { return !is_opaque(weight.type); };
    if (!draft_.traits_of(node).folds_cheaply || !std::ranges::all_of(inputs, holds_numbers) ||
        !std::ranges::all_of(results, holds_numbers)) {
      return false;
    }
    int depth = 1;
    for (const Weight& input : inputs) {
      depth = std::max(depth, input.depth + 1);
    }
    if (depth > longest_fold_chain) {
      return false;
    }
    const auto compute = [&draft = draft_, node, opsets = draft_.document.model.opsets,
                          inputs = std::move(inputs)] {
      std::optional<std::vector<Tensor>> tensors = compute_constants(draft, node, opsets, inputs);
      if (!tensors) {
        fail(ErrorCode::invalid_graph, "cannot compute {}", onnx::origin_of(node).description());
      }
      return std::move(*tensors);
    };
    results = onnx::computed_together(std::move(results), compute);
    for (size_t index = 0; index < results.size(); ++index) {
      Weight& result = results[index];
      result.depth = depth;
      draft_.document.weights[node.outputs[index]] =
          result.byte_size() <= small_bytes ? Weight::of(result.load()) : result;
    }
    return true;
  }

  bool merge_subexpression(const NodeMessage& node, Subexpressions& known) {
    if (draft_.traits_of(node).randomness != Randomness::never ||
        std::ranges::count(node.outputs, "") > 0) {
      return false;
    }
    std::string key = fmt::format("{}/{}", node.operator_name, node.outputs.size());
    for (const Name input : node.inputs) {
      key += fmt::format("({}:{}", input.size(), input);
    }
    for (const AttributeMessage& attribute : node.attributes) {
      key += fmt::format("[{}={}:{}", attribute.name, attribute.bytes.size(), attribute.bytes);
    }
    const auto [first, is_new] = known.emplace(std::move(key), node.outputs);
    for (size_t index = 0; !is_new && index < node.outputs.size(); ++index) {
      aliases_[node.outputs[index]] = first->second[index];
    }
    return !is_new;
  }

  Draft& draft_;
  Analysis analysis_;
  std::unordered_map<Name, int64_t> readers_;
  std::unordered_map<Name, Name> aliases_;
  bool has_changed_ = false;
};

}  // namespace

/// Folds constants, batch norms and known branches, and drops what is idle, repeated or unused.
void simplify(Draft& draft) {
  for (bool has_changed = true; has_changed;) {
    has_changed = Simplifier(draft).simplify();
    draft.sweep();
    has_changed = fold_batch_norms(draft) || has_changed;
    draft.sweep();
  }
}

}  // namespace tenon::conversion
