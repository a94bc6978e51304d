#include "ops/framework/computation.h"

#include "base/memory/memory_budget.h"
#include "base/step_counts.h"
#include "ops/operator.h"

namespace tenon {
namespace {

std::vector<Fact> infer_from_data(const Computation& computation) {
  const Node& node = computation.node;
  std::vector<Fact> known(node.inputs.size());
  InputFacts facts(node.inputs.size());
  for (size_t index = 0; index < facts.size(); ++index) {
    if (computation.has(index)) {
      const Fact& at_load = node.inputs[index]->fact;
      const bool is_plain = at_load.wrapping.is_plain();
      known[index] = is_plain ? Fact::of_constant(computation.tensor(index)) : at_load;
      facts[index] = &known[index];
    }
  }
  return infer(node, facts, node.outputs.size());
}

/// A hook may fill vectors of its outputs' size before it makes a tensor, which would be too late.
void require_room_for(const std::vector<Fact>& outputs) {
  for (const Fact& output : outputs) {
    if (const std::optional<Shape> shape = output.fixed_shape()) {
      const Reservation trial(checked_multiply(element_count(*shape), width_of(output.type)));
    }
  }
}

}  // namespace

const Datum& Computation::input(size_t index) const {
  if (!has(index)) {
    reject("input {} is missing", index);
  }
  return *inputs[index];
}

std::vector<Datum> compute(Computation computation) {
  const Node& node = computation.node;
  if (node.op->shape != nullptr) {
    computation.output_facts = infer_from_data(computation);
  }
  if (Account::current() != nullptr) {
    require_room_for(computation.output_facts);
  }
  ++steps_on_host;
  node.op->compute(computation);
  // A hook need not check how many of its optional outputs the node has.
  computation.results.resize(node.outputs.size());
  for (Datum& result : computation.results) {
    // A hook may move strings as plain bits, and their text then still belongs to the inputs.
    if (result.kind() == Datum::Kind::tensor && result.tensor().type() == ElementType::string) {
      result = result.clone();
    }
  }
  return std::move(computation.results);
}

}  // namespace tenon
