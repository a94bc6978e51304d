#include "ops/autodiff/differentiate.h"

#include <map>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/text/text.h"
#include "ops/autodiff/backward.h"

namespace tenon {
namespace {

class Differentiator {
 public:
  Differentiator(Graph& graph, std::span<Value* const> sources)
      : graph_(graph), builder_(graph, graph.nodes().end(), {}) {
    for (const Value* source : sources) {
      if (source != nullptr && is_float(source->fact.type)) {
        sources_.insert(source);
      }
    }
    varying_ = sources_;
  }

  void run(std::span<const Seed> seeds) {
    const std::vector<const Node*> nodes = find_varying_nodes();
    for (const auto& [value, gradient] : seeds) {
      accumulate(value, gradient);
    }
    for (const Node* node : std::views::reverse(nodes)) {
      pass_through(*node);
    }
    report_lacks();
  }

  Value* gradient_of(const Value* value) const {
    const auto found = gradients_.find(value);
    return found == gradients_.end() ? nullptr : found->second;
  }

 private:
  bool varies(const Node& node, size_t input) const {
    return varying_.contains(node.inputs[input]) && !node.op->is_shape_input(input);
  }

  /// Those whose floats change with a source.
  std::vector<const Node*> find_varying_nodes() {
    std::vector<const Node*> nodes;
    for (const Node& node : graph_.nodes()) {
      const auto reads_varying = [&](size_t input) { return varies(node, input); };
      if (node.op->gradient == no_gradient ||
          std::ranges::none_of(std::views::iota(size_t{0}, node.inputs.size()), reads_varying)) {
        continue;
      }
      nodes.push_back(&node);
      for (const Value* output : node.outputs) {
        if (is_float(output->fact.type)) {
          varying_.insert(output);
        }
      }
    }
    return nodes;
  }

  void accumulate(const Value* value, Value* gradient) {
    if (gradient != nullptr && varying_.contains(value)) {
      Value*& total = gradients_[value];
      total = total == nullptr ? gradient : builder_.add("Add", {total, gradient});
    }
  }

  void pass_through(const Node& node) {
    Backward backward{builder_, node, {}, {}, std::vector<Value*>(node.inputs.size())};
    for (const Value* output : node.outputs) {
      backward.gradients.push_back(sources_.contains(output) ? nullptr : gradient_of(output));
    }
    if (std::ranges::count(backward.gradients, nullptr) == std::ssize(node.outputs)) {
      return;
    }
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      backward.wanted.push_back(varies(node, input));
    }
    builder_.set_origin(node.origin);
    if (const std::optional<std::string> lack = run_hook(backward)) {
      lacks_[node.origin.operator_name + *lack].push_back(&node);
      // Zeros go on in its place, so that the nodes before it are listed too.
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        backward.results[input] =
            backward.wants(input) ? builder_.scalar(node.inputs[input]->fact.type, 0) : nullptr;
      }
    }
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      accumulate(node.inputs[input], backward.wants(input) ? backward.results[input] : nullptr);
    }
  }

  /// If the node has no gradient, it returns what to say after the operator's name.
  std::optional<std::string> run_hook(Backward& backward) const {
    const Operator& op = *backward.node.op;
    if (op.gradient == nullptr && op.formula == nullptr) {
      return "";
    }
    if (!lacks_.empty()) {
      give_shapes_to_gradients(backward);
    }
    try {
      (op.gradient != nullptr ? op.gradient : gradient_of_formula)(backward);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::not_implemented) {
        return std::string(" ") + error.what();
      }
      fail(error.code(), "the gradient of {}: {}", backward.node.origin.description(),
           error.what());
    }
    return std::nullopt;
  }

  static void give_shapes_to_gradients(Backward& backward) {
    for (size_t index = 0; index < backward.gradients.size(); ++index) {
      if (backward.gradients[index] != nullptr) {
        backward.gradients[index] = backward.zeros_like(backward.node.outputs[index]);
      }
    }
  }

  void report_lacks() const {
    std::string list;
    for (const auto& [what, nodes] : lacks_) {
      list += fmt::format("\n  {} in node {}", what, in_quotes(nodes.back()->origin.node_name));
      list += nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    }
    if (!list.empty()) {
      fail(ErrorCode::not_implemented, "Tenon has no gradient for:{}", list);
    }
  }

  Graph& graph_;
  Builder builder_;
  std::unordered_set<const Value*> sources_;
  std::unordered_set<const Value*> varying_;
  std::unordered_map<const Value*, Value*> gradients_;
  std::map<std::string, std::vector<const Node*>> lacks_;
};

}  // namespace

std::vector<Value*> differentiate(Graph& graph, std::span<const Seed> seeds,
                                  std::span<Value* const> sources) {
  Differentiator differentiator(graph, sources);
  differentiator.run(seeds);
  std::vector<Value*> gradients;
  gradients.reserve(sources.size());
  for (const Value* source : sources) {
    gradients.push_back(differentiator.gradient_of(source));
  }
  return gradients;
}

}  // namespace tenon
