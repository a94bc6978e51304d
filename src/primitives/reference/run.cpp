#include "primitives/reference.h"

namespace tenon::reference {

void run(const Operation& operation, Addresses addresses) {
  const auto run_whole = [&](const auto& primitive) {
    if constexpr (requires { run_part(primitive, operation, addresses, 0, 0); }) {
      run_part(primitive, operation, addresses, 0, operation.output().size());
    } else if constexpr (requires { run_rows(primitive, operation, addresses, 0, 0); }) {
      run_rows(primitive, operation, addresses, 0, operation.output().shape[0]);
    } else {
      run(primitive, operation, addresses);
    }
  };
  Interruption::check();
  std::visit(run_whole, operation.primitive);
}

}  // namespace tenon::reference
