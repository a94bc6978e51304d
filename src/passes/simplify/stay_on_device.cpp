// Replaces a node that would run on the host by what its operator has for a device.

#include "passes/rules.h"

namespace tenon {

bool stay_on_device(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (node.op->on_device == nullptr) {
    return false;
  }
  const size_t count = node.outputs.size();
  Import expansion{rewrite.builder, 0, node.inputs, node.attributes, count, count};
  node.op->on_device(expansion);
  for (size_t index = 0; index < expansion.results.size(); ++index) {
    // Replacing the last output that is read ends the node.
    if (!node.dead && node.outputs[index]->uses > 0) {
      rewrite.replace(expansion.results[index], index);
    }
  }
  return node.dead;
}

}  // namespace tenon
