#include "passes/precision/roles.h"

#include "ops/framework/subgraph.h"

namespace tenon::precision {

Role role_of(const Node& node) {
  if (node.output()->fact.type != ElementType::float32) {
    return Role::none;
  }
  const Traits traits = traits_of(node);
  if (traits.role != Role::arithmetic && node.op->formula == nullptr) {
    return traits.role;
  }
  const bool stays_float32 =
      traits.growth == Growth::grows || traits.inverts || traits.converts || needs_exact(node, 0);
  return stays_float32 ? Role::none : Role::arithmetic;
}

Use use_of(const Node& node, size_t input) {
  const Value* value = node.inputs[input];
  const Traits traits = traits_of(node);
  if (value == nullptr || value->fact.type != ElementType::float32 ||
      node.op->is_shape_input(input) || traits.float32_inputs.contains(input)) {
    return Use::other;
  }
  if (traits.mask_inputs.contains(input)) {
    return Use::saturating;
  }
  const Role role = role_of(node);
  const bool is_bias = (role == Role::gemm || role == Role::norm) && input >= Epilogue::bias;
  return is_bias && !traits.scale_inputs.contains(input) ? Use::addend : Use::operand;
}

bool needs_exact(const Node& node, size_t input) {
  if (node.op->reads_only_shapes || !subgraphs_of(node.attributes).empty()) {
    return false;
  }
  return node.op->is_shape_input(input) || !is_float(node.output()->fact.type) ||
         traits_of(node).exact_inputs.contains(input);
}

}  // namespace tenon::precision
