#include "passes/lineage.h"

#include <algorithm>

#include "ops/operator.h"

namespace tenon {

Lineage::Lineage(const Graph& graph) {
  std::vector<bool> is_early(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const auto is_known = [&](const Value* value) {
      return value == nullptr || value->fact.constant || is_early[value->id];
    };
    const bool is_known_early =
        node.op->reads_only_shapes || node.output()->fact.elements ||
        node.output()->fact.constant ||
        (node.op->compute == nullptr && std::ranges::all_of(node.inputs, is_known));
    for (const Value* output : node.outputs) {
      is_early[output->id] = is_known_early;
    }
    entries_.push_back({node.origin, node.inputs, node.outputs, is_known_early});
  }
}

Value* Lineage::survivor(Value* value) const {
  for (; value != nullptr; value = value->replacement) {
    const auto half = halves_.find(value);
    if (Value* found = half == halves_.end() ? nullptr : survivor(half->second)) {
      return found;
    }
    if (value->replacement == nullptr && value->producer != nullptr && value->uses > 0) {
      return value;
    }
  }
  return nullptr;
}

void Lineage::trace(const std::optional<precision::Mixing>& mixing) {
  if (mixing) {
    halves_ = mixing->halves;
  }
  // A node whose results are gone went into whatever its reader did.
  std::map<const Value*, const Node*> heirs_of_readers;
  for (size_t index = entries_.size(); index-- > 0;) {
    Entry& entry = entries_[index];
    for (Value* output : entry.outputs) {
      if (const Value* found = survivor(output)) {
        entry.heir = found->producer;
      } else if (entry.heir == nullptr) {
        entry.heir = heirs_of_readers[output];
      }
    }
    for (const Value* input : entry.inputs) {
      if (entry.heir != nullptr && !entry.is_known_early) {
        heirs_of_readers[input] = entry.heir;
      }
    }
  }
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (!entries_[index].is_known_early) {
      by_heir_.emplace(entries_[index].heir, index);
    }
  }
}

std::vector<Origin> Lineage::origins_of(const Node& heir) const {
  std::vector<Origin> origins;
  const auto [first, last] = by_heir_.equal_range(&heir);
  for (auto found = first; found != last; ++found) {
    const Origin& origin = entries_[found->second].origin;
    if (std::ranges::count(origins, origin.node_name, &Origin::node_name) == 0) {
      origins.push_back(origin);
    }
  }
  return origins;
}

}  // namespace tenon
