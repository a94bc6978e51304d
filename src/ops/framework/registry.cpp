#include <algorithm>
#include <vector>

#include "ops/operator.h"

namespace tenon {

#include "operator_tables.inc"

std::span<const Operator* const> all_operators() {
  static const auto all = [] {
    std::vector<const Operator*> list;
    for (const OperatorTable* table : operator_tables) {
      for (const Operator& op : *table) {
        list.push_back(&op);
      }
    }
    std::ranges::sort(list, {}, &Operator::name);
    return list;
  }();
  return all;
}

Traits traits_of(const Node& node) {
  Traits traits = node.op->traits;
  if (node.op->refine_traits != nullptr) {
    node.op->refine_traits(node, traits);
  }
  return traits;
}

bool is_operator(const Node& node, std::string_view name) {
  return node.op->name == name;
}

Node* made_by(const Value* value, std::string_view name) {
  if (value == nullptr || value->producer == nullptr || !is_operator(*value->producer, name)) {
    return nullptr;
  }
  return value->producer;
}

const Operator* find_operator(std::string_view name) {
  const std::span<const Operator* const> all = all_operators();
  const auto found = std::ranges::lower_bound(all, name, {}, &Operator::name);
  return found != all.end() && (*found)->name == name ? *found : nullptr;
}

}  // namespace tenon
