// A hazard starts at a constant that the half type cannot hold, or at an operator that grows. It
// passes through whatever reads it, until a norm, a bounded function or a division ends it.

#include "passes/precision/hazards.h"

#include "base/numeric/round_to_half.h"
#include "ops/framework/subgraph.h"
#include "passes/precision/roles.h"
#include "passes/rewrite.h"

namespace tenon::precision {
namespace {

constexpr float smallest_normal_float16 = 0x1p-14F;

bool is_computed_float(const Value* value) {
  return value != nullptr && value->producer != nullptr && value->fact.type == ElementType::float32;
}

}  // namespace

Hazard Hazards::of(const Value* value) {
  if (value == nullptr || value->fact.type != ElementType::float32) {
    return Hazard::none;
  }
  if (value->is_constant()) {
    return of_constant(value, false);
  }
  if (value->producer == nullptr) {
    return mixing_.hazardous_inputs.contains(value) ? Hazard::range : Hazard::none;
  }
  std::vector<const Node*> pending = {value->producer};
  while (!pending.empty()) {
    const Node* node = pending.back();
    const size_t count = pending.size();
    const bool is_known = results_.contains(node);
    // That of a node with subgraphs is theirs, so a chain of them is not walked again for each.
    const bool needs_inputs = !is_known && subgraphs_of(node->attributes).empty();
    for (const Value* input : node->inputs) {
      if (needs_inputs && is_computed_float(input) && !results_.contains(input->producer)) {
        pending.push_back(input->producer);
      }
    }
    if (pending.size() == count) {
      pending.pop_back();
      if (!is_known) {
        results_[node] = of_result(*node);
      }
    }
  }
  return results_.at(value->producer);
}

bool Hazards::bar(const Node& node) {
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (of_input(node, input) != Hazard::none) {
      return true;
    }
  }
  return false;
}

Hazard Hazards::of_input(const Node& node, size_t input) {
  const Use use = use_of(node, input);
  if (use == Use::other || use == Use::saturating) {
    return Hazard::none;
  }
  const Value* value = node.inputs[input];
  // The scale of a quantised tensor is meant to be tiny.
  const bool may_be_tiny = use == Use::addend || role_of(node) == Role::none;
  return value->is_constant() ? of_constant(value, may_be_tiny) : of(value);
}

Hazard Hazards::of_constant(const Value* constant, bool may_be_tiny) {
  const auto [entry, is_new] = mixing_.magnitudes.try_emplace(constant);
  if (is_new) {
    entry->second = largest_finite(constant->fact.constant.value(), mixing_.threads);
  }
  const float largest = entry->second;
  const bool is_tiny =
      mixing_.type == ElementType::float16 && largest > 0 && largest < smallest_normal_float16;
  const bool fits = largest <= largest_half(mixing_.type) && (may_be_tiny || !is_tiny);
  return fits ? Hazard::none : Hazard::range;
}

Hazard Hazards::of_result(const Node& node) {
  if (const auto subgraphs = subgraphs_of(node.attributes); !subgraphs.empty()) {
    const bool is_hazardous = std::ranges::any_of(subgraphs, [&](const auto& subgraph) {
      return mixing_.hazardous_graphs.contains(&subgraph->graph);
    });
    return is_hazardous ? Hazard::range : Hazard::none;
  }
  const auto is_computed = [&](size_t input, Hazard hazard) {
    return !node.inputs[input]->is_constant() && of(node.inputs[input]) == hazard;
  };
  if (traits_of(node).growth == Growth::bounded) {
    // Its own constants still count: a norm's scale, or a Clip's bounds.
    for (size_t input = 1; input < node.inputs.size(); ++input) {
      if (of_input(node, input) != Hazard::none) {
        return Hazard::range;
      }
    }
    return Hazard::none;
  }
  if (traits_of(node).inverts) {
    return Hazard::factor;
  }
  if (is_operator(node, "Div") && is_computed(1, Hazard::range)) {
    return node.inputs[0]->is_constant() ? Hazard::factor : Hazard::none;
  }
  if (traits_of(node).growth == Growth::grows) {
    return Hazard::range;
  }
  for (size_t side = 0; is_operator(node, "Mul") && side < 2; ++side) {
    if (is_computed(side, Hazard::factor)) {
      return node.inputs[1 - side]->is_constant() ? Hazard::factor : Hazard::none;
    }
  }
  const bool keeps_kind = role_of(node) == Role::view || is_operator(node, "Sqrt");
  if (keeps_kind && is_computed(0, Hazard::factor)) {
    return Hazard::factor;
  }
  return bar(node) ? Hazard::range : Hazard::none;
}

}  // namespace tenon::precision
