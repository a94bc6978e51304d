#pragma once

// What the arithmetic opcodes do to single numbers. apply_unary() is declared in reference.h.

#include "primitives/program.h"

namespace tenon::reference {

/// An opcode of two operands, on real numbers.
double apply_binary(Opcode opcode, double left, double right);

/// An opcode of one or two operands, on integers. It works in unsigned arithmetic, where overflow
/// wraps instead of being undefined.
std::uint64_t apply_integer(Opcode opcode, int64_t left, int64_t right, bool is_signed);

/// apply_integer() for `count` pairs.
void apply_integers(Opcode opcode, const int64_t* left, const int64_t* right, bool is_signed,
                    int64_t* results, int64_t count);

}  // namespace tenon::reference
