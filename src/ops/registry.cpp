#include <unordered_map>

#include "ops/operator.h"

namespace tenon {

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> table;
    for (const std::span<const Operator> family :
         {activation_operators(), arithmetic_operators(), attention_operators(),
          constant_operators(), convolution_operators(), gather_operators(), logic_operators(),
          matmul_operators(), normalization_operators(), pool_operators(), reduce_operators(),
          reshape_operators(), size_operators(), slice_operators()}) {
      for (const Operator& op : family) {
        table.emplace(op.name, &op);
      }
    }
    return table;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace tenon
