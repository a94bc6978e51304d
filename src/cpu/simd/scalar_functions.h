#pragma once

#include <cmath>

#include "primitives/program.h"

namespace tenon::cpu {

/// The C library's function, for the opcodes from `tan` to `atanh`. Most have no vector form.
inline auto scalar_function(Opcode opcode) {
  static constexpr auto functions = std::to_array<float (*)(float)>(
      {tanf, asinf, acosf, atanf, sinhf, coshf, asinhf, acoshf, atanhf});
  constexpr auto first = static_cast<size_t>(Opcode::tan);
  static_assert(first + functions.size() - 1 == static_cast<size_t>(Opcode::atanh));
  return functions[static_cast<size_t>(opcode) - first];
}

}  // namespace tenon::cpu
