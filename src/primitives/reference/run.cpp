#include "base/interruption.h"
#include "base/memory_budget.h"
#include "primitives/reference.h"

namespace tenon::reference {
namespace {

/// An axis that is broadcast counts once.
int64_t stored_elements(const Layout& layout) {
  int64_t count = layout.is_present() ? 1 : 0;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    count *= layout.strides[axis] == 0 ? 1 : layout.shape[axis];
  }
  return count;
}

/// About how many wide numbers a kernel that takes its operands whole holds at once.
int64_t wide_numbers_of(const Operation& operation) {
  const auto* scatter = std::get_if<Scatter>(&operation.primitive);
  // These read a row or a block at a time.
  if (std::holds_alternative<Attention>(operation.primitive) ||
      std::holds_alternative<Reduce>(operation.primitive) ||
      (scatter != nullptr && scatter->kind == Scatter::Kind::replace)) {
    return 0;
  }
  int64_t count = 0;
  for (const std::vector<Layout>* operands : {&operation.inputs, &operation.outputs}) {
    for (const Layout& operand : *operands) {
      count = checked_add(count, stored_elements(operand));
    }
  }
  return count;
}

}  // namespace

void run(const Operation& operation, Addresses addresses) {
  const auto run_whole = [&](const auto& primitive) {
    if constexpr (requires { run_part(primitive, operation, addresses, 0, 0); }) {
      run_part(primitive, operation, addresses, 0, operation.output().size());
    } else if constexpr (requires { run_rows(primitive, operation, addresses, 0, 0); }) {
      run_rows(primitive, operation, addresses, 0, operation.output().shape[0]);
    } else {
      Interruption::check();
      const Reservation copies = reserve_wide_numbers(wide_numbers_of(operation));
      run(primitive, operation, addresses);
    }
  };
  std::visit(run_whole, operation.primitive);
}

}  // namespace tenon::reference
