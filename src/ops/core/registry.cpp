// Each file of src/ops outside a core folder is a family, and defines <file name>_operators(). The
// build lists them in families.inc.

#include <algorithm>
#include <array>
#include <vector>

#include "ops/operator.h"

namespace tenon {

#include "families.inc"

std::span<const Operator* const> all_operators() {
  static const auto all = [] {
    std::vector<const Operator*> list;
    for (const auto family : families) {
      for (const Operator& op : family()) {
        list.push_back(&op);
      }
    }
    std::ranges::sort(list, {}, &Operator::name);
    return list;
  }();
  return all;
}

const Operator* find_operator(std::string_view name) {
  const std::span<const Operator* const> all = all_operators();
  const auto found = std::ranges::lower_bound(all, name, {}, &Operator::name);
  return found != all.end() && (*found)->name == name ? *found : nullptr;
}

}  // namespace tenon
