#include "primitives/cost.h"

namespace tenon {
namespace {

template <typename... Kinds>
bool is_any_of(const Primitive& primitive) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}

int64_t bytes_of(const Layout& layout) {
  return layout.is_present() ? distinct_elements(layout) * width_of(layout.type) : 0;
}

}  // namespace

int64_t flops_of(const Operation& operation) {
  const auto& [primitive, inputs, outputs] = operation;
  const int64_t results = operation.output().size();
  if (is_any_of<Copy, Gather, Scatter, Sort, Compact>(primitive)) {
    return 0;
  }
  if (const auto* elementwise = std::get_if<Elementwise>(&primitive)) {
    const auto computes = [](const Instruction& step) {
      return step.opcode != Opcode::input && step.opcode != Opcode::constant &&
             step.opcode != Opcode::cast;
    };
    return results * std::ranges::count_if(elementwise->program->instructions, computes);
  }
  if (is_any_of<MatMul, BlockMatMul, GroupedMatMul>(primitive)) {
    return 2 * results * inputs[0].extent(-1);
  }
  if (is_any_of<Convolution, QuantizedGemm>(primitive)) {
    return 2 * results * element_count(std::span(inputs[1].shape).subspan(1));
  }
  if (is_any_of<Attention>(primitive)) {
    return 2 * (inputs[Attention::query].size() + results) * inputs[Attention::key].extent(2);
  }
  if (is_any_of<Recurrence>(primitive)) {
    return 2 * inputs[Recurrence::projected].size() *
           inputs[Recurrence::gate_weights(0)].extent(-1);
  }
  constexpr int64_t per_normalised_element = 5;
  const int64_t elements = std::max(results, inputs.empty() ? 0 : inputs[0].size());
  return is_any_of<Normalize, Softmax>(primitive) ? per_normalised_element * elements : elements;
}

int64_t bytes_moved_by(const Operation& operation) {
  int64_t bytes = 0;
  for (const std::vector<Layout>* operands : {&operation.inputs, &operation.outputs}) {
    for (const Layout& layout : *operands) {
      bytes += bytes_of(layout);
    }
  }
  if (is_any_of<Gather>(operation.primitive)) {
    // It reads as much of its data as it writes.
    bytes += bytes_of(operation.output()) - bytes_of(operation.inputs[0]);
  }
  return bytes;
}

}  // namespace tenon
