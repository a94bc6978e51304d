// The loops of typed_kernels.h. They are plain C++ over the type, which the compiler vectorises for
// each instruction set.

#include <algorithm>
#include <cmath>
#include <limits>

#define TENON_SKIPS_SSE4
#include "cpu/device/native_types.h"
#include "cpu/simd/targets.h"
#include "cpu/simd/typed_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/typed.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::uint8_t;

/// Unsigned arithmetic wraps, and has the same bits for either sign, so both share its loops.
template <typename T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                             std::type_identity<T>>::type;

/// The quotient that truncates. Up to 32 bits, a float's is exact enough, and vectorises.
template <typename T>
HWY_INLINE T quotient(T left, T right) {
  if constexpr (std::is_floating_point_v<T>) {
    return left / right;
  } else {
    // The lowest value over -1 overflows.
    const bool negates = std::is_signed_v<T> && right == static_cast<T>(-1);
    const T divisor = right == 0 || negates ? 1 : right;
    using Exact =
        std::conditional_t<sizeof(T) == 8, T, std::conditional_t<sizeof(T) == 4, double, float>>;
    const auto whole = static_cast<T>(static_cast<Exact>(left) / static_cast<Exact>(divisor));
    const auto result = static_cast<T>(negates ? 0 - static_cast<Wrapping<T>>(left) : whole);
    return right == 0 ? 0 : result;
  }
}

template <Opcode Op, typename T>
HWY_INLINE T shifted(T value, T count) {
  constexpr Wrapping<T> width = 8 * sizeof(T);
  const auto places = static_cast<Wrapping<T>>(count);
  if constexpr (std::is_signed_v<T>) {
    return static_cast<T>(value >> (places < width ? places : width - 1));
  } else {
    const auto moved = static_cast<T>(Op == Opcode::shift_left ? value << places % width
                                                               : value >> places % width);
    return places < width ? moved : 0;
  }
}

template <Opcode Op, typename T>
HWY_INLINE T apply_unary(T x) {
  using enum Opcode;
  if constexpr (std::is_integral_v<T>) {
    return Op == negate || x < 0 ? static_cast<T>(0 - static_cast<Wrapping<T>>(x)) : x;
  } else if constexpr (Op == negate || Op == abs) {
    return Op == negate ? -x : __builtin_fabs(x);
  } else if constexpr (Op == floor || Op == ceil) {
    return Op == floor ? __builtin_floor(x) : __builtin_ceil(x);
  } else {
    return Op == round ? __builtin_nearbyint(x) : __builtin_sqrt(x);
  }
}

template <Opcode Op, typename T>
HWY_INLINE T wrapped(T x, T y) {
  using enum Opcode;
  const auto left = static_cast<Wrapping<T>>(x);
  const auto right = static_cast<Wrapping<T>>(y);
  return static_cast<T>(Op == add ? left + right : Op == subtract ? left - right : left * right);
}

template <Opcode Op, typename T>
HWY_INLINE auto apply_binary(T x, T y) {
  using enum Opcode;
  if constexpr (Op == add || Op == subtract || Op == multiply) {
    return wrapped<Op>(x, y);
  } else if constexpr (Op == divide) {
    return quotient(x, y);
  } else if constexpr (Op == remainder) {
    const T rest = wrapped<subtract>(x, wrapped<multiply>(quotient(x, y), y));
    return static_cast<T>(y == 0 ? 0 : rest);
  } else if constexpr (Op == minimum || Op == maximum) {
    const T better = (Op == minimum ? x < y : x > y) ? x : y;
    return x != x ? x : better;  // NOLINT(misc-redundant-expression): it finds NaN in any type.
  } else if constexpr (Op == shift_left || Op == shift_right) {
    return shifted<Op>(x, y);
  } else if constexpr (Op == bit_and || Op == bit_or || Op == bit_xor) {
    return static_cast<T>(Op == bit_and ? x & y : Op == bit_or ? x | y : x ^ y);
  } else {
    return static_cast<uint8_t>(Op == equal ? x == y : Op == less ? x < y : x <= y);
  }
}

template <typename Function>
HWY_INLINE void generate(void* output, int64_t count, Function function) {
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) {
    write_element(output, i, function(i));
  }
}

template <Opcode Op, typename T>
void unary(const LoopOperands& operands, void* output, int64_t count) {
  generate(output, count, [x = operands[0]](int64_t i) HWY_ATTR {
    return apply_unary<Op>(read_element<T>(x, i));
  });
}

template <Opcode Op, typename T>
void binary(const LoopOperands& operands, void* output, int64_t count) {
  generate(output, count, [x = operands[0], y = operands[1]](int64_t i) HWY_ATTR {
    return apply_binary<Op>(read_element<T>(x, i), read_element<T>(y, i));
  });
}

/// These treat every bit alike, so one loop over bytes serves all widths.
template <Opcode Op, int Width>
void bitwise(const LoopOperands& operands, void* output, int64_t count) {
  binary<Op, uint8_t>(operands, output, count * Width);
}

template <typename T, bool IsBool = false>
void choose(const LoopOperands& operands, void* output, int64_t count) {
  generate(output, count,
           [flags = operands[0], x = operands[1], y = operands[2]](int64_t i) HWY_ATTR {
             const T if_true = read_element<T>(x, i);
             const T if_false = read_element<T>(y, i);
             const T chosen = read_element<uint8_t>(flags, i) != 0 ? if_true : if_false;
             return IsBool ? std::min<T>(chosen, 1) : chosen;
           });
}

template <Opcode Op>
void logical(const LoopOperands& operands, void* output, int64_t count) {
  generate(output, count, [x = operands[0], y = operands[1]](int64_t i) HWY_ATTR {
    return apply_binary<Op, uint8_t>(read_element<uint8_t>(x, i) != 0 ? 1 : 0,
                                     read_element<uint8_t>(y, i) != 0 ? 1 : 0);
  });
}

/// int64 has no vector division, but float64's is exact enough while the numbers are small.
template <Opcode Op>
void divide_int64(const LoopOperands& operands, void* output, int64_t count) {
  const auto left = [x = operands[0]](int64_t i) HWY_ATTR { return read_element<int64_t>(x, i); };
  const auto right = [y = operands[1]](int64_t i) HWY_ATTR { return read_element<int64_t>(y, i); };
  constexpr std::uint64_t bound = std::uint64_t{1} << 51;
  std::uint64_t bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    bits |= (left(i) + bound) | (right(i) + bound) | (right(i) == 0 ? 2 * bound : 0);
  }
  if (bits >= 2 * bound) {
    return binary<Op, int64_t>(operands, output, count);
  }
  generate(output, count, [=](int64_t i) HWY_ATTR {
    const auto whole =
        static_cast<int64_t>(static_cast<double>(left(i)) / static_cast<double>(right(i)));
    return Op == Opcode::divide ? whole : left(i) - whole * right(i);
  });
}

/// fmod(). While the quotient is small, one fused multiply-add gives the remainder exactly.
template <typename T>
void float_remainder(const LoopOperands& operands, void* output, int64_t count) {
  const auto left = [x = operands[0]](int64_t i) HWY_ATTR { return read_element<T>(x, i); };
  const auto right = [y = operands[1]](int64_t i) HWY_ATTR { return read_element<T>(y, i); };
  constexpr T most_quotient = 1 / std::numeric_limits<T>::epsilon();
  int beyond = HWY_NATIVE_FMA ? 0 : 1;
  for (int64_t i = 0; i < count; ++i) {
    const T bound = std::abs(right(i)) * most_quotient;
    beyond |= std::abs(left(i)) < bound ? 0 : 1;
    beyond |= bound <= std::numeric_limits<T>::max() ? 0 : 1;
  }
  if (beyond != 0) {
    return generate(output, count,
                    [=](int64_t i) HWY_ATTR { return std::fmod(left(i), right(i)); });
  }
  generate(output, count, [=](int64_t i) HWY_ATTR {
    const T size = std::abs(left(i));
    const T divisor = std::abs(right(i));
    // The quotient may have been rounded up to a whole number.
    const T rest = std::fma(-std::floor(size / divisor), divisor, size);
    return std::copysign(rest < 0 ? rest + divisor : rest, left(i));
  });
}

/// By squaring, for as many bits as the largest exponent of a block has. A negative exponent leaves
/// nothing of a base but 1 and -1.
template <typename T>
void integer_power(const LoopOperands& operands, void* output, int64_t count) {
  using Bits = Wrapping<T>;
  constexpr int64_t block = 64;
  for (int64_t first = 0; first < count; first += block) {
    const int64_t some = std::min(block, count - first);
    std::array<Bits, block> squares{};
    std::array<Bits, block> bits{};
    std::array<Bits, block> results{};
    Bits all_bits = 0;
    for (int64_t i = 0; i < some; ++i) {
      const T base = read_element<T>(operands[0], first + i);
      const T exponent = read_element<T>(operands[1], first + i);
      squares[i] = base;
      bits[i] = exponent < 0 ? exponent & 1 : exponent;
      results[i] = (exponent >= 0) | (base == 1) | (base == -1);
      all_bits |= bits[i];
    }
    for (; all_bits != 0; all_bits /= 2) {
#pragma GCC unroll 1
      for (int64_t i = 0; i < block; ++i) {
        results[i] *= (bits[i] & 1) != 0 ? squares[i] : 1;
        squares[i] *= squares[i];
        bits[i] /= 2;
      }
    }
    std::memcpy(static_cast<T*>(output) + first, results.data(), some * sizeof(T));
  }
}

template <typename T>
Loop integer_loop(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case remainder:
      return binary<remainder, T>;
    case shift_left:
      return binary<shift_left, Wrapping<T>>;
    case shift_right:
      return binary<shift_right, T>;
    case power:
      if constexpr (std::is_signed_v<T> && sizeof(T) >= 4) {
        return integer_power<T>;
      }
      return nullptr;
    default:
      return nullptr;
  }
}

Loop float64_loop(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case floor:
      return unary<floor, double>;
    case ceil:
      return unary<ceil, double>;
    case round:
      return unary<round, double>;
    case sqrt:
      return unary<sqrt, double>;
    default:
      return nullptr;
  }
}

template <typename T>
Loop loop_of(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case add:
      return binary<add, Wrapping<T>>;
    case subtract:
      return binary<subtract, Wrapping<T>>;
    case multiply:
      return binary<multiply, Wrapping<T>>;
    case divide:
      return binary<divide, T>;
    case minimum:
      return binary<minimum, T>;
    case maximum:
      return binary<maximum, T>;
    case equal:
      return binary<equal, Wrapping<T>>;
    case less:
      return binary<less, T>;
    case less_equal:
      return binary<less_equal, T>;
    default:
      break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (opcode == remainder) {
      return float_remainder<T>;
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    // RowKernels::unary has the rest.
    return nullptr;
  } else if (opcode == negate || opcode == abs) {
    return opcode == negate ? unary<negate, Wrapping<T>> : unary<abs, T>;
  } else if constexpr (std::is_integral_v<T>) {
    return integer_loop<T>(opcode);
  } else {
    return float64_loop(opcode);
  }
}

Loop bool_loop(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case bit_and:
    case minimum:
      return logical<bit_and>;
    case bit_or:
    case maximum:
      return logical<bit_or>;
    case bit_xor:
      return logical<bit_xor>;
    case equal:
      return logical<equal>;
    case less:
      return logical<less>;
    case less_equal:
      return logical<less_equal>;
    case select:
      return choose<uint8_t, true>;
    default:
      return nullptr;
  }
}

Loop loop_for(Opcode opcode, ElementType type) {
  if (type == ElementType::boolean) {
    return bool_loop(opcode);
  }
  if (type == ElementType::int64 && (opcode == Opcode::divide || opcode == Opcode::remainder)) {
    return opcode == Opcode::divide ? divide_int64<Opcode::divide>
                                    : divide_int64<Opcode::remainder>;
  }
  if (opcode == Opcode::select) {
    return with_bits_of_width(width_of(type), []<typename T>(T) -> Loop { return choose<T>; });
  }
  if (opcode >= Opcode::bit_and && opcode <= Opcode::bit_xor) {
    return with_bits_of_width(width_of(type), [=]<typename T>(T) -> Loop {
      using enum Opcode;
      return opcode == bit_and  ? bitwise<bit_and, sizeof(T)>
             : opcode == bit_or ? bitwise<bit_or, sizeof(T)>
                                : bitwise<bit_xor, sizeof(T)>;
    });
  }
  if (type == ElementType::uint32) {
    return loop_of<std::uint32_t>(opcode);
  }
  return with_native_type(type, [=]<typename T>(T) { return loop_of<T>(opcode); });
}

/// A float becomes an int64 by truncation, with saturation, and that wraps. NaN gives 0.
template <typename To, typename From>
void truncate(const LoopOperands& operands, void* output, int64_t count) {
  const void* input = operands[0];
  int beyond = 0;
  for (int64_t i = 0; i < count; ++i) {
    const From x = read_element<From>(input, i);
    beyond |= x > From(-0x1p31) && x < From(0x1p31) ? 0 : 1;
  }
  if (beyond != 0) {
    return truncate_slowly(element_type_of<From>(), input, element_type_of<To>(), output, count);
  }
  generate(output, count, [input](int64_t i) HWY_ATTR {
    return static_cast<To>(static_cast<std::int32_t>(read_element<From>(input, i)));
  });
}

template <typename To, typename From>
void convert(const LoopOperands& operands, void* output, int64_t count) {
  generate(output, count, [input = operands[0]](int64_t i) HWY_ATTR {
    const From x = read_element<From>(input, i);
    if constexpr (std::is_same_v<To, bool>) {
      return static_cast<uint8_t>(x != 0);
    } else {
      return static_cast<To>(x);
    }
  });
}

template <typename To>
void from_bool(const LoopOperands& operands, void* output, int64_t count) {
  generate(output, count, [input = operands[0]](int64_t i) HWY_ATTR {
    return static_cast<To>(read_element<uint8_t>(input, i) != 0 ? 1 : 0);
  });
}

template <typename From>
Loop cast_from(ElementType to) {
  if (to == ElementType::boolean) {
    return convert<bool, Wrapping<From>>;
  }
  return with_native_type(to, []<typename To>(To) -> Loop {
    if constexpr (std::is_same_v<To, From>) {
      return nullptr;
    } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      return truncate<To, From>;
    } else {
      return convert<Wrapping<To>, From>;
    }
  });
}

Loop cast_for(ElementType from, ElementType to) {
  using enum ElementType;
  if (from == boolean) {
    return with_native_type(to == boolean ? uint8 : to,
                            []<typename T>(T) -> Loop { return from_bool<Wrapping<T>>; });
  }
  // Sound and depth images come in 16 bits.
  if (to == float32 && (from == int16 || from == uint16)) {
    return from == int16 ? convert<float, std::int16_t> : convert<float, std::uint16_t>;
  }
  if (from == float32 && (to == int16 || to == uint16)) {
    return truncate<std::int16_t, float>;
  }
  return with_native_type(from, [=]<typename T>(T) { return cast_from<T>(to); });
}

template <typename Total, typename T>
HWY_INLINE Total widened(const void* input, int64_t place) {
  return read_element<T>(input, place);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
}

template <Opcode Op, typename T, typename Total>
HWY_INLINE Total fold_in_order(const void* input, int64_t first, int64_t end, Total total) {
  for (int64_t i = first; i < end; ++i) {
    total = apply_binary<Op>(total, widened<Total, T>(input, i));
  }
  return total;
}

template <Opcode Op, int64_t Half, typename Total>
HWY_INLINE void fold_halves(Total* totals) {
#pragma GCC unroll 1
  for (int64_t i = 0; i < Half; ++i) {
    totals[i] = apply_binary<Op>(totals[i], totals[Half + i]);
  }
  if constexpr (Half > 1) {
    fold_halves<Op, Half / 2>(totals);
  }
}

/// A long row has many totals side by side, which become vectors.
template <Opcode Op, typename T, typename Total>
void fold(const void* input, int64_t rows, int64_t length, void* output) {
  constexpr int64_t width = std::max<int64_t>(128 / sizeof(Total), 32);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t end = (row + 1) * length;
    int64_t next = row * length;
    std::array<Total, width> totals;
    totals[0] = widened<Total, T>(input, next++);
    if (length >= width) {
      for (int64_t i = 1; i < width; ++i) {
        totals[i] = widened<Total, T>(input, next++);
      }
      for (; next + width <= end; next += width) {
#pragma GCC unroll 1
        for (int64_t i = 0; i < width; ++i) {
          totals[i] = apply_binary<Op>(totals[i], widened<Total, T>(input, next + i));
        }
      }
      if constexpr (Op == Opcode::minimum || Op == Opcode::maximum) {
        // An element may count twice.
#pragma GCC unroll 1
        for (int64_t i = 0; i < width; ++i) {
          totals[i] = apply_binary<Op>(totals[i], widened<Total, T>(input, end - width + i));
        }
        next = end;
      }
      for (int64_t i = 0; next < end; ++i) {
        totals[i] = apply_binary<Op>(totals[i], widened<Total, T>(input, next++));
      }
      fold_halves<Op, width / 2>(totals.data());
    }
    write_element(output, row, fold_in_order<Op, T>(input, next, end, totals[0]));
  }
}

Fold fold_for(Opcode opcode, ElementType type) {
  return with_native_type(type, [=]<typename T>(T) -> Fold {
    using enum Opcode;
    constexpr bool is_whole = std::is_integral_v<T>;
    if (opcode == minimum || opcode == maximum) {
      return opcode == minimum ? fold<minimum, T, T> : fold<maximum, T, T>;
    }
    return opcode == add ? fold<add, T, std::conditional_t<is_whole, int64_t, T>>
                         : fold<multiply, T, std::conditional_t<is_whole, int64_t, double>>;
  });
}

template <Opcode Op, typename T>
void scan_row(const void* input, void* totals, void* output, int64_t count, bool is_exclusive) {
  using Total = RunningTotal<T>;
  auto* __restrict so_far = static_cast<Total*>(totals);
  generate(output, count, [=](int64_t i) HWY_ATTR {
    const Total before = so_far[i];
    const Total after = wrapped<Op>(before, widened<Total, T>(input, i));
    so_far[i] = after;
    return static_cast<T>(is_exclusive ? before : after);
  });
}

ScanRow scan_row_for(Opcode opcode, ElementType type) {
  return with_native_type(type, [=]<typename T>(T) -> ScanRow {
    return opcode == Opcode::add ? scan_row<Opcode::add, Wrapping<T>>
                                 : scan_row<Opcode::multiply, Wrapping<T>>;
  });
}

void float64_ramp(const Float64Ramp& given, const void* input, void* output, int64_t count) {
  generate(output, count, [input, ramp = given](int64_t i) HWY_ATTR {
    const double x = (read_element<double>(input, i) + ramp.shift) * ramp.factor + ramp.addend;
    const double raised = x < ramp.low ? ramp.low : x;
    return raised > ramp.high ? ramp.high : raised;
  });
}

void fill(int64_t width, const void* element, void* output, int64_t count) {
  with_bits_of_width(width, [=]<typename T>(T) HWY_ATTR {
    generate(output, count, [value = read_element<T>(element, 0)](int64_t) { return value; });
    return true;
  });
}

void count_up(int64_t first, void* output, int64_t count) {
  generate(output, count, [=](int64_t i) { return first + i; });
}

TypedKernels table() {
  return {loop_for, cast_for, fold_for, scan_row_for, float64_ramp, fill, count_up};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::TypedKernels tenon::cpu::typed_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
