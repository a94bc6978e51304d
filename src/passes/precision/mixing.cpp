// Gives the chosen nodes their half type. Each result is cast back to float32 at once, and a reader
// that wants the half type looks past that cast, so only the casts that are needed survive.

#include "passes/precision/mixing.h"

#include <unordered_map>

#include "base/numeric/round_to_half.h"
#include "ops/framework/builder.h"
#include "passes/precision/roles.h"

namespace tenon::precision {
namespace {

using enum ElementType;

class Mixer {
 public:
  Mixer(Graph& graph, Mixing& mixing) : graph_(graph), mixing_(mixing) {}

  void mix() {
    mixing_.halves.clear();
    const std::unordered_set<const Node*> chosen = choose_half_nodes(graph_, mixing_);
    for (auto position = graph_.nodes().begin(); position != graph_.nodes().end(); ++position) {
      Node& node = *position;
      if (node.dead) {
        continue;
      }
      Graph::follow_replacements(node.inputs);
      Builder builder(graph_, position, node.origin);
      if (chosen.contains(&node)) {
        narrow_node(builder, node);
      } else if (node.op->formula != nullptr) {
        give_own_casts(builder, node);
      } else if (node.op->reads_only_shapes) {
        measure_halves(node);
      }
    }
    graph_.erase_dead_nodes();
  }

 private:
  using Forms = std::unordered_map<const Value*, Value*>;

  void narrow_node(Builder& builder, const Node& node) {
    std::vector<Value*> inputs = node.inputs;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (const Use use = use_of(node, index); use != Use::other) {
        inputs[index] = narrow(builder, inputs[index], use == Use::saturating);
      }
    }
    const Node& half = builder.add_node(*node.op, inputs, node.attributes, node.outputs.size());
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      Value* result = half.outputs[index];
      if (node.outputs[index]->fact.type == float32) {
        result = builder.cast(result, float32);
        mixing_.halves[result] = half.outputs[index];
      }
      graph_.replace(node.outputs[index], result);
    }
  }

  /// An element-wise node takes in a cast only if nothing else reads that.
  void give_own_casts(Builder& builder, const Node& node) {
    std::vector<Value*> inputs = node.inputs;
    for (Value* input : node.inputs) {
      const auto half = mixing_.halves.find(input);
      if (half != mixing_.halves.end() && std::ranges::count(inputs, input) > 0) {
        std::ranges::replace(inputs, input, builder.cast(half->second, float32));
      }
    }
    if (inputs != node.inputs) {
      graph_.replace(node.output(),
                     builder.add_node(*node.op, inputs, node.attributes, 1).output());
    }
  }

  /// A shape is no reason to keep a cast.
  void measure_halves(Node& node) {
    for (Value*& input : node.inputs) {
      if (const auto half = mixing_.halves.find(input); half != mixing_.halves.end()) {
        --input->uses;
        input = half->second;
        ++input->uses;
      }
    }
  }

  /// The cast goes in front of any views. There it may join the step that made the value, and a
  /// broadcast is not written out.
  Value* narrow(Builder& builder, Value* value, bool saturates) {
    Forms& forms = saturates ? saturated_ : rounded_;
    std::vector<const Node*> views;
    while (!forms.contains(value) && value->producer != nullptr &&
           role_of(*value->producer) == Role::view) {
      views.push_back(value->producer);
      value = value->producer->inputs[0];
    }
    Value*& form = forms[value];
    if (form == nullptr) {
      form = round(builder, value, saturates);
    }
    Value* result = form;
    for (; !views.empty(); views.pop_back()) {
      const Node& view = *views.back();
      std::vector<Value*> inputs = view.inputs;
      inputs[0] = result;
      result = builder.add_node(*view.op, inputs, view.attributes, 1).output();
      forms[view.output()] = result;
    }
    return result;
  }

  Value* round(Builder& builder, Value* value, bool saturates) {
    if (const auto half = mixing_.halves.find(value); half != mixing_.halves.end()) {
      return half->second;
    }
    if (value->is_constant()) {
      return builder.constant(round_constant(value->fact.constant.value()));
    }
    if (saturates) {
      const double limit = largest_half(mixing_.type);
      Value* held = builder.add(
          "Clip", {value, builder.scalar(float32, -limit), builder.scalar(float32, limit)});
      value = builder.add("Where", {builder.add("IsInf", {value}), value, held});
    }
    return builder.cast(value, mixing_.type);
  }

  Tensor round_constant(const Tensor& constant) {
    const auto [first, last] = mixing_.rounded.equal_range(constant.data());
    for (auto known = first; known != last; ++known) {
      if (known->second.first.shape() == constant.shape()) {
        return known->second.second;
      }
    }
    Tensor result = round_to_half(constant, mixing_.type, mixing_.threads);
    // The main graph comes last, and lets go of each float32 weight as soon as it can.
    if (mixing_.subgraphs.contains(&graph_)) {
      mixing_.rounded.insert({constant.data(), {constant, result}});
    }
    return result;
  }

  Graph& graph_;
  Mixing& mixing_;
  Forms rounded_;
  Forms saturated_;
};

}  // namespace

void mix(Graph& graph, Mixing& mixing) {
  Mixer(graph, mixing).mix();
}

}  // namespace tenon::precision
