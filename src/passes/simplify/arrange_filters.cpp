#include "ops/conv/conv.h"
#include "passes/rules.h"

namespace tenon {

/// A ConvTranspose whose filters are a constant, and have not been arranged yet.
bool arrange_transposed_filters(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Value* filters = is_operator(node, "ConvTranspose") ? node.inputs[1] : nullptr;
  // Without the result's shape, the filters have not been checked yet.
  return filters != nullptr && filters->is_constant() && node.output()->fact.shape &&
         rewrite.replace(with_arranged_filters(rewrite.builder, node));
}

}  // namespace tenon
