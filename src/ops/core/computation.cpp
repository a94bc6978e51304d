#include "ops/core/computation.h"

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
