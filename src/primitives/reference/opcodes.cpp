#include "primitives/reference/opcodes.h"

#include <cmath>
#include <numbers>

#include "base/numeric/trigonometry.h"
#include "primitives/reference.h"

namespace tenon::reference {
namespace {

using std::uint64_t;

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

uint64_t integer_power(int64_t base, int64_t exponent, bool is_signed) {
  if (is_signed && exponent < 0 && base != 1 && base != -1) {
    return 0;
  }
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits /= 2) {
    result *= bits % 2 == 1 ? square : 1;
    square *= square;
  }
  return result;
}

uint64_t integer_remainder(int64_t left, int64_t right, bool is_signed) {
  if (right == 0 || (is_signed && right == -1)) {
    return 0;
  }
  return is_signed ? static_cast<uint64_t>(left % right)
                   : static_cast<uint64_t>(left) % static_cast<uint64_t>(right);
}

uint64_t shift_right(uint64_t bits, uint64_t count, bool is_negative) {
  const uint64_t fill = is_negative ? ~uint64_t{0} : 0;
  return count < 64 ? ((bits ^ fill) >> count) ^ fill : fill;
}

}  // namespace

double apply_unary(Opcode opcode, double x) {
  switch (opcode) {
    case Opcode::negate:
      return -x;
    case Opcode::abs:
      return std::abs(x);
    case Opcode::floor:
      return std::floor(x);
    case Opcode::ceil:
      return std::ceil(x);
    case Opcode::round:
      return std::nearbyint(x);
    case Opcode::sqrt:
      return std::sqrt(x);
    case Opcode::exp:
      return std::exp(x);
    case Opcode::log:
      return std::log(x);
    case Opcode::sin:
      return sine_of(x);
    case Opcode::cos:
      return cosine_of(x);
    case Opcode::tan:
      return tangent_of(x);
    case Opcode::asin:
      return std::asin(x);
    case Opcode::acos:
      return std::acos(x);
    case Opcode::atan:
      return std::atan(x);
    case Opcode::sinh:
      return std::sinh(x);
    case Opcode::cosh:
      return std::cosh(x);
    case Opcode::asinh:
      return std::asinh(x);
    case Opcode::acosh:
      return std::acosh(x);
    case Opcode::atanh:
      return std::atanh(x);
    case Opcode::expm1:
      return std::expm1(x);
    case Opcode::log1p:
      return std::log1p(x);
    case Opcode::tanh:
      return std::tanh(x);
    case Opcode::erf:
      return std::erf(x);
    case Opcode::sigmoid:
      return sigmoid(x);
    case Opcode::silu:
      return x * sigmoid(x);
    case Opcode::gelu:
      return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case Opcode::gelu_tanh:
      // (1 + tanh(y)) / 2 is sigmoid(2y).
      return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    default:
      return x;
  }
}

double apply_binary(Opcode opcode, double left, double right) {
  switch (opcode) {
    case Opcode::add:
      return left + right;
    case Opcode::subtract:
      return left - right;
    case Opcode::multiply:
      return left * right;
    case Opcode::divide:
      return left / right;
    case Opcode::power:
      return std::pow(left, right);
    case Opcode::remainder:
      return std::fmod(left, right);
    case Opcode::minimum:
      return left < right || std::isnan(left) ? left : right;
    default:
      return left > right || std::isnan(left) ? left : right;
  }
}

uint64_t apply_integer(Opcode opcode, int64_t left, int64_t right, bool is_signed) {
  const auto left_bits = static_cast<uint64_t>(left);
  const auto right_bits = static_cast<uint64_t>(right);
  const bool left_is_less = is_signed ? left < right : left_bits < right_bits;
  switch (opcode) {
    case Opcode::negate:
      return -left_bits;
    case Opcode::abs:
      return is_signed && left < 0 ? -left_bits : left_bits;
    case Opcode::add:
      return left_bits + right_bits;
    case Opcode::subtract:
      return left_bits - right_bits;
    case Opcode::multiply:
      return left_bits * right_bits;
    case Opcode::divide:
      if (right == 0) {
        return 0;
      }
      if (!is_signed) {
        return left_bits / right_bits;
      }
      return right == -1 ? -left_bits : static_cast<uint64_t>(left / right);
    case Opcode::power:
      return integer_power(left, right, is_signed);
    case Opcode::minimum:
      return left_is_less ? left_bits : right_bits;
    case Opcode::maximum:
      return left_is_less ? right_bits : left_bits;
    case Opcode::remainder:
      return integer_remainder(left, right, is_signed);
    case Opcode::bit_and:
      return left_bits & right_bits;
    case Opcode::bit_or:
      return left_bits | right_bits;
    case Opcode::bit_xor:
      return left_bits ^ right_bits;
    case Opcode::shift_left:
      return right_bits < 64 ? left_bits << right_bits : 0;
    case Opcode::shift_right:
      return shift_right(left_bits, right_bits, is_signed && left < 0);
    default:
      return left_bits;  // Rounding an integer changes nothing.
  }
}

[[gnu::flatten]] void apply_integers(Opcode opcode, const int64_t* left, const int64_t* right,
                                     bool is_signed, int64_t* results, int64_t count) {
  const auto apply_all = [&](Opcode known) {
    for (int64_t i = 0; i < count; ++i) {
      results[i] = static_cast<int64_t>(apply_integer(known, left[i], right[i], is_signed));
    }
  };
  // The arithmetic of indices gets loops of its own, with no choice of opcode inside.
  switch (opcode) {
    case Opcode::add:
      return apply_all(Opcode::add);
    case Opcode::subtract:
      return apply_all(Opcode::subtract);
    case Opcode::multiply:
      return apply_all(Opcode::multiply);
    default:
      return apply_all(opcode);
  }
}

}  // namespace tenon::reference
