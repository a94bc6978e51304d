// If. Its subgraphs are the then branch and the else branch, in that order.

#include "ops/framework/containers.h"
#include "ops/framework/pieces.h"
#include "ops/framework/subgraph.h"

namespace tenon {
namespace {

constexpr std::array<std::string_view, 2> branch_names = {"then_branch", "else_branch"};

size_t branch_taken(const Tensor& condition) {
  return only_element(condition, "its condition") != 0 ? 0 : 1;
}

void import_if(Import& node) {
  const Fact& condition = node.inputs[0]->fact;
  if (!is_same_type(condition, {ElementType::boolean})) {
    reject("its condition must be bool, not {}", describe_type(condition));
  }
  for (const std::string_view name : branch_names) {
    const size_t count = graph_attribute(node, name).declared_outputs().size();
    if (count != node.output_count) {
      fail(ErrorCode::invalid_graph, "it has {} outputs, and its {} has {}", node.output_count,
           name, count);
    }
  }
  if (condition.constant) {
    node.results = inline_graph(node, branch_names[branch_taken(*condition.constant)], {});
    return;
  }
  for (const std::string_view name : branch_names) {
    attach_subgraph(node, name, {});
  }
}

/// A branch with a fault gives nothing, so the other alone decides what the outputs are like.
void if_types(Inference& inference) {
  const auto branches = subgraphs_of(inference.attributes);
  if (branches[0]->fault && branches[1]->fault) {
    throw Error(*branches[0]->fault);
  }
  const Subgraph& first = *branches[branches[0]->fault ? 1 : 0];
  const Subgraph& second = *branches[branches[1]->fault ? 0 : 1];
  for (size_t index = 0; index < inference.outputs.size(); ++index) {
    if (!is_same_type(first.results[index], second.results[index])) {
      reject("output {} is {} in one branch and {} in the other", index,
             describe_type(first.results[index]), describe_type(second.results[index]));
    }
    inference.outputs[index] =
        either(result_outside(first, index, inference), result_outside(second, index, inference));
  }
}

void compute_if(Computation& computation) {
  computation.results = run_subgraph(computation, branch_taken(computation.tensor(0)), {});
}

}  // namespace

constexpr auto if_table = std::to_array<Operator>({
    {.name = "If",
     .max_outputs = variadic,
     .attributes = "then_branch else_branch",
     .accepts = Accepts::containers,
     .import = import_if,
     .types = if_types,
     .compute = compute_if},
});
extern constexpr OperatorTable if_operators = if_table;

}  // namespace tenon
