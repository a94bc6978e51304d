// Kernels that stream through rows: element-wise opcodes, reductions, the norms and softmax.

#include <cmath>

#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Sums are taken in float32 over blocks of this many, and the blocks are added in float64.
constexpr int64_t sum_block = 1024;

constexpr int64_t elements_between_checks = 1024 * sum_block;

constexpr int together = lanes > 4 ? 4 : 1;

struct UnaryRows {
  Block<const float> input;
  Block<float> output;
  int64_t rows;
  int64_t columns;

  template <typename Function>
  HWY_INLINE void map(Function function) const {
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = input.data + row * input.stride;
      float* to = output.data + row * output.stride;
      // A polynomial is one long chain, so several vectors go together.
      int64_t start = 0;
      for (; start + together * lanes <= columns; start += together * lanes) {
        Vector results[together];
#pragma GCC unroll 4
        for (int v = 0; v < together; ++v) {
          results[v] = function(load(from + start + v * lanes));
        }
#pragma GCC unroll 4
        for (int v = 0; v < together; ++v) {
          store(results[v], to + start + v * lanes);
        }
      }
      for (; start < columns; start += lanes) {
        store(function(load(from + start, columns - start)), to + start, columns - start);
      }
    }
  }

  /// For functions that are not worth the code of several vectors.
  template <typename Function>
  HWY_INLINE void map_singly(Function function) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t start = 0; start < columns; start += lanes) {
        store(function(load(input.data + row * input.stride + start, columns - start)),
              output.data + row * output.stride + start, columns - start);
      }
    }
  }
};

/// The tangent, and the hyperbolic functions but tanh.
HWY_INLINE Vector rare_function(Opcode opcode, Vector x) {
  if (opcode == Opcode::tan) {
    return sine<0>(x) / sine<1>(x);
  }
  if (opcode == Opcode::sinh || opcode == Opcode::cosh) {
    return hyperbolic(x, opcode == Opcode::sinh);
  }
  return inverse_hyperbolic(opcode, x);
}

HWY_FLATTEN void unary(Opcode opcode, Block<const float> input, Block<float> output, int64_t rows,
                       int64_t columns) {
  const UnaryRows all{input, output, rows, columns};
  switch (opcode) {
    case Opcode::negate:
      return all.map([](Vector x) HWY_ATTR { return hn::Neg(x); });
    case Opcode::abs:
      return all.map([](Vector x) HWY_ATTR { return hn::Abs(x); });
    case Opcode::floor:
      return all.map([](Vector x) HWY_ATTR { return hn::Floor(x); });
    case Opcode::ceil:
      return all.map([](Vector x) HWY_ATTR { return hn::Ceil(x); });
    case Opcode::round:
      return all.map([](Vector x) HWY_ATTR {
        return lanes == 1 ? splat(std::nearbyint(hn::GetLane(x))) : hn::Round(x);
      });
    case Opcode::sqrt:
      return all.map([](Vector x) HWY_ATTR { return hn::Sqrt(x); });
    case Opcode::exp:
      return all.map([](Vector x) HWY_ATTR { return exp(x); });
    case Opcode::tanh:
      return all.map([](Vector x) HWY_ATTR { return tanh(x); });
    case Opcode::erf:
      return all.map([](Vector x) HWY_ATTR { return erf(x); });
    case Opcode::sigmoid:
      return all.map([](Vector x) HWY_ATTR { return sigmoid(x); });
    case Opcode::silu:
      return all.map([](Vector x) HWY_ATTR { return x * sigmoid(x); });
    case Opcode::gelu:
      return all.map([](Vector x) HWY_ATTR { return gelu(x); });
    case Opcode::gelu_tanh:
      return all.map([](Vector x) HWY_ATTR { return gelu_tanh(x); });
    case Opcode::log:
      return all.map([](Vector x) HWY_ATTR { return log(x); });
    case Opcode::sin:
      return all.map([](Vector x) HWY_ATTR { return sine<0>(x); });
    case Opcode::cos:
      return all.map([](Vector x) HWY_ATTR { return sine<1>(x); });
    case Opcode::atan:
      return all.map([](Vector x) HWY_ATTR { return atan(x); });
    case Opcode::asin:
      return all.map([](Vector x) HWY_ATTR { return asin(x); });
    case Opcode::acos:
      return all.map([](Vector x) HWY_ATTR { return acos(x); });
    case Opcode::log1p:
      return all.map([](Vector x) HWY_ATTR { return log1p(x); });
    case Opcode::expm1:
      return all.map([](Vector x) HWY_ATTR { return expm1(x); });
    default:
      return all.map_singly([opcode](Vector x) HWY_ATTR { return rare_function(opcode, x); });
  }
}

HWY_INLINE Vector as_number(hn::Mask<Tag> holds) {
  return hn::IfThenElseZero(holds, splat(1));
}

HWY_FLATTEN void binary(Opcode opcode, const float* left, const float* right, float* output,
                        int64_t length) {
  const auto map = [&](auto function) HWY_ATTR {
    for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
      store(function(load(left + start, count), load(right + start, count)), output + start, count);
    });
  };
  switch (opcode) {
    case Opcode::add:
      return map([](Vector x, Vector y) HWY_ATTR { return x + y; });
    case Opcode::subtract:
      return map([](Vector x, Vector y) HWY_ATTR { return x - y; });
    case Opcode::multiply:
      return map([](Vector x, Vector y) HWY_ATTR { return x * y; });
    case Opcode::divide:
      return map([](Vector x, Vector y) HWY_ATTR { return x / y; });
    case Opcode::minimum:
      return map([](Vector x, Vector y) HWY_ATTR { return minimum(x, y); });
    default:
      return map([](Vector x, Vector y) HWY_ATTR { return maximum(x, y); });
  }
}

HWY_FLATTEN void ramp(const Ramp& line, const float* input, float* output, int64_t length) {
  // Member by member: a wider load would wait for every store before it, those of the last tile
  // too.
  const Vector low = splat(line.low);
  const Vector high = splat(line.high);
  const Vector factor = splat(line.factor);
  const Vector addend = splat(line.addend);
  const Vector shift = splat(line.shift);
  const Vector sign = splat(line.sign);
  const auto apply = [&](Vector x, Vector by, Vector times, Vector plus) HWY_ATTR {
    return clamp(hn::MulAdd(sign, by, x) * times + plus, low, high);
  };
  if (line.gate == 1 && std::ranges::count(line.rows, nullptr) == std::ssize(line.rows)) {
    const UnaryRows all{{input}, {output}, 1, length};
    return line.is_own_gate
               ? all.map([&](Vector x) HWY_ATTR { return apply(x, shift, factor, addend) * x; })
               : all.map([&](Vector x) HWY_ATTR { return apply(x, shift, factor, addend); });
  }
  // One loop serves rows and numbers: a number is a vector in memory, whose place is masked to 0.
  HWY_ALIGN float numbers[4][lanes];
  store(factor, numbers[0]);
  store(addend, numbers[1]);
  store(splat(line.gate), numbers[2]);
  store(shift, numbers[3]);
  const float* starts[4];
  int64_t masks[4];
  for (int i = 0; i < 4; ++i) {
    const float* row = i == 2 && line.is_own_gate ? input : line.rows[i];
    starts[i] = row == nullptr ? numbers[i] : row;
    masks[i] = row == nullptr ? 0 : -1;
  }
  for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
    const auto parameter = [&](int i)
                               HWY_ATTR { return load(starts[i] + (start & masks[i]), count); };
    store(
        apply(load(input + start, count), parameter(3), parameter(0), parameter(1)) * parameter(2),
        output + start, count);
  });
}

/// Calls work(identity, combine) with the pair that belongs to `kind`.
template <typename Work>
HWY_INLINE auto with_combiner(Reduce::Kind kind, Work work) {
  if (kind == Reduce::Kind::minimum) {
    return work(infinity, [](Vector x, Vector y) HWY_ATTR { return minimum(x, y); });
  }
  if (kind == Reduce::Kind::maximum) {
    return work(-infinity, [](Vector x, Vector y) HWY_ATTR { return maximum(x, y); });
  }
  return work(0.0F, [](Vector x, Vector y) HWY_ATTR { return x + y; });
}

HWY_FLATTEN void combine_rows(Reduce::Kind kind, std::span<const float* const> rows, int64_t length,
                              float divisor, float* output) {
  with_combiner(kind, [&](float identity, auto combine) HWY_ATTR {
    const auto finish = [&](Vector total)
                            HWY_ATTR { return divisor == 1 ? total : total / splat(divisor); };
    // Four chains hide each other's latency.
    int64_t start = 0;
    for (; start + 4 * lanes <= length; start += 4 * lanes) {
      Vector totals[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
      for (const float* row : rows) {
#pragma GCC unroll 4
        for (int v = 0; v < 4; ++v) {
          totals[v] = combine(load(row + start + v * lanes), totals[v]);
        }
      }
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) {
        store(finish(totals[v]), output + start + v * lanes);
      }
    }
    for (; start < length; start += lanes) {
      Vector total = splat(identity);
      for (const float* row : rows) {
        total = combine(load(row + start, length - start), total);
      }
      store(finish(total), output + start, length - start);
    }
  });
}

/// Combines term(start, count) over a row, in four chains so that the latency of one is hidden.
template <typename Combine, typename Term>
HWY_INLINE Vector fold(int64_t begin, int64_t end, float identity, Combine combine, Term term) {
  Vector chains[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  int64_t start = begin;
  for (; start + 4 * lanes <= end; start += 4 * lanes) {
#pragma GCC unroll 4
    for (int chain = 0; chain < 4; ++chain) {
      chains[chain] = combine(term(start + chain * lanes, lanes), chains[chain]);
    }
  }
  for (; start < end; start += lanes) {
    chains[0] = combine(fill_past(term(start, end - start), end - start, identity), chains[0]);
  }
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

template <typename Term>
HWY_INLINE double sum_of(int64_t length, Term term) {
  const auto add = [](Vector x, Vector y) HWY_ATTR { return x + y; };
  double total = 0;
  for (int64_t start = 0; start < length; start += sum_block) {
    if (start % elements_between_checks == elements_between_checks - sum_block) {
      Interruption::check();
    }
    total += sum_of_lanes(fold(start, std::min(start + sum_block, length), 0, add, term));
  }
  return total;
}

HWY_FLATTEN double reduce_row(Reduce::Kind kind, const float* row, int64_t length) {
  const auto element = [&](int64_t start, int64_t count)
                           HWY_ATTR { return load(row + start, count); };
  if (kind != Reduce::Kind::minimum && kind != Reduce::Kind::maximum) {
    return sum_of(length, element);
  }
  return with_combiner(kind, [&](float identity, auto combine) HWY_ATTR {
    const Vector extremes = fold(0, length, identity, combine, element);
    if (!hn::AllFalse(Tag(), hn::IsNaN(extremes))) {
      return std::numeric_limits<float>::quiet_NaN();
    }
    return hn::GetLane(kind == Reduce::Kind::minimum ? hn::MinOfLanes(Tag(), extremes)
                                                     : hn::MaxOfLanes(Tag(), extremes));
  });
}

HWY_FLATTEN void reduce_rows(Reduce::Kind kind, const float* input, int64_t rows, int64_t length,
                             float* output) {
  const auto for_each_row = [&](Reduce::Kind known) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      output[row] = static_cast<float>(reduce_row(known, input + row * length, length));
    }
  };
  if (kind == Reduce::Kind::minimum) {
    return for_each_row(Reduce::Kind::minimum);
  }
  return kind == Reduce::Kind::maximum ? for_each_row(Reduce::Kind::maximum)
                                       : for_each_row(Reduce::Kind::sum);
}

/// Rows go through each stage together, since a short row's sums are one long chain.
constexpr int64_t rows_together = 8;

/// Together they must stay in the L1 cache.
HWY_INLINE int64_t group_size(int64_t length) {
  return std::clamp<int64_t>(2048 / length, 1, rows_together);
}

/// The mean is held in two parts. The second is what rounding the first lost, which matters when
/// the values are large and close together.
struct Moments {
  float mean = 0;
  float lost = 0;
  float variance = 0;

  HWY_INLINE Vector center(Vector x) const { return x - splat(mean) - splat(lost); }
};

/// The mean of the distances from `moments`' mean, and that of their squares.
HWY_INLINE std::pair<double, double> mean_distances(Moments moments, const float* row,
                                                    int64_t length) {
  double sum = 0;
  double squares = 0;
  for (int64_t first = 0; first < length; first += sum_block) {
    if (first % elements_between_checks == elements_between_checks - sum_block) {
      Interruption::check();
    }
    Vector sums[4][2] = {};
    clear(sums);
    const auto add = [&](int chain, int64_t start, int64_t count) HWY_ATTR {
      const Vector distance = fill_past(moments.center(load(row + start, count)), count, 0);
      sums[chain][0] += distance;
      sums[chain][1] = hn::MulAdd(distance, distance, sums[chain][1]);
    };
    const int64_t end = std::min(first + sum_block, length);
    int64_t start = first;
    for (; start + 4 * lanes <= end; start += 4 * lanes) {
#pragma GCC unroll 4
      for (int chain = 0; chain < 4; ++chain) {
        add(chain, start + chain * lanes, lanes);
      }
    }
    for (; start < end; start += lanes) {
      add(0, start, end - start);
    }
    sum += sum_of_lanes(sums[0][0] + sums[1][0] + (sums[2][0] + sums[3][0]));
    squares += sum_of_lanes(sums[0][1] + sums[1][1] + (sums[2][1] + sums[3][1]));
  }
  const double share = 1 / static_cast<double>(length);
  return {sum * share, squares * share};
}

HWY_NOINLINE HWY_FLATTEN void find_moments(bool is_centered, const float* input, int64_t length,
                                           std::span<Moments> rows) {
  for (size_t index = 0; is_centered && index < rows.size(); ++index) {
    const double sum = sum_of(length, [&](int64_t start, int64_t count) HWY_ATTR {
      return load(input + index * length + start, count);
    });
    rows[index].mean = static_cast<float>(sum / static_cast<double>(length));
  }
  for (Moments& moments : rows) {
    // What was lost comes off the squares, unless they would cancel. Then they are summed again.
    for (int round = 0; round < 2; ++round) {
      const auto [distance, square] = mean_distances(moments, input, length);
      const double lost = is_centered && round == 0 ? distance : 0;
      moments.lost += static_cast<float>(lost);
      moments.variance = static_cast<float>(square - lost * lost);
      if (!(8 * lost * lost > square)) {
        break;
      }
    }
    input += length;
  }
}

/// What to multiply a row by so that its squares fit a float.
HWY_INLINE float unit_for(Moments moments, float epsilon) {
  if (!std::isfinite(moments.variance)) {
    return 0x1p-80F;
  }
  return moments.variance + epsilon < 0x1p-100F && std::abs(moments.mean) < 1 ? 0x1p80F : 1;
}

HWY_FLATTEN void normalize_rows(const Normalize& normalize, const float* input, const float* scale,
                                const float* bias, float* output, int64_t rows, int64_t length) {
  const int64_t most_rows = group_size(length);
  for (int64_t first = 0; first < rows; first += most_rows) {
    std::array<Moments, rows_together> storage{};
    const std::span group(storage.data(), std::min(most_rows, rows - first));
    find_moments(normalize.centered, input, length, group);
    for (Moments moments : group) {
      const float* row = input;
      float epsilon = normalize.epsilon;
      if (const float unit = unit_for(moments, epsilon); HWY_UNLIKELY(unit != 1)) {
        std::transform(row, row + length, output, [=](float x) { return x * unit; });
        row = output;
        epsilon = epsilon * unit * unit;
        Moments scaled;
        find_moments(normalize.centered, row, length, {&scaled, 1});
        moments = scaled;
      }
      const Vector factor = splat(1 / std::sqrt(moments.variance + epsilon));
      for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
        const Vector gain = scale == nullptr ? splat(1) : load(scale + start, count);
        const Vector shift = bias == nullptr ? splat(0) : load(bias + start, count);
        store(hn::MulAdd(moments.center(load(row + start, count)) * factor, gain, shift),
              output + start, count);
      });
      input += length;
      output += length;
    }
  }
}

/// In every lane. A NaN may slip past it; that then reaches the sum, and from there every result.
HWY_INLINE Vector largest_of(const float* row, int64_t length) {
  const auto larger = [](Vector x, Vector y) HWY_ATTR { return hn::Max(x, y); };
  const auto element = [&](int64_t start, int64_t count)
                           HWY_ATTR { return load(row + start, count); };
  return hn::MaxOfLanes(Tag(), fold(0, length, -infinity, larger, element));
}

HWY_FLATTEN void softmax_rows(const float* input, float* output, int64_t rows, int64_t length) {
  const int64_t most_rows = group_size(length);
  for (; rows > 0; rows -= most_rows, input += most_rows * length, output += most_rows * length) {
    const int64_t group = std::min(rows, most_rows);
    std::array<float, rows_together> largest;
    std::array<float, rows_together> factors;
    for (int64_t row = 0; row < group; ++row) {
      largest[row] = hn::GetLane(largest_of(input + row * length, length));
    }
    for (int64_t row = 0; row < group; ++row) {
      const double total = sum_of(length, [&](int64_t start, int64_t count) HWY_ATTR {
        const Vector x = load(input + row * length + start, count);
        const Vector weight = softmax_weight(x - splat(largest[row]));
        store(weight, output + row * length + start, count);
        return weight;
      });
      factors[row] = static_cast<float>(1 / total);
    }
    for (int64_t row = 0; row < group; ++row) {
      float* weights = output + row * length;
      for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
        store(load(weights + start, count) * splat(factors[row]), weights + start, count);
      });
    }
  }
}

constexpr int64_t softmax_strip = 128;

/// A strip of columns goes down together, so that memory is read in runs. Weights are summed in
/// blocks of rows, which keeps the digits of a long sum.
HWY_INLINE void softmax_strip_of(bool logarithm, const float* from, float* to, int64_t stride,
                                 int64_t rows, int64_t columns) {
  constexpr int64_t block = 32;
  HWY_ALIGN float largest[softmax_strip];
  HWY_ALIGN float totals[softmax_strip];
  // As in log_softmax_rows().
  HWY_ALIGN float ties[softmax_strip];
  const auto for_each_block = [&](auto visit) HWY_ATTR {
    for (int64_t top = 0; top < rows; top += block) {
      const int64_t end = std::min(top + block, rows) * stride;
      for_each_vector(columns, [&](int64_t start, int64_t count) HWY_ATTR {
        visit(start, count, top * stride + start, end, top == 0);
      });
    }
  };
  for_each_block([&](int64_t start, int64_t count, int64_t at, int64_t end, bool is_first)
                     HWY_ATTR {
                       Vector most = is_first ? splat(-infinity) : load(largest + start);
                       for (; at < end; at += stride) {
                         most = hn::Max(most, load(from + at, count));
                       }
                       store(most, largest + start);
                     });
  for_each_block([&](int64_t start, int64_t count, int64_t at, int64_t end, bool is_first)
                     HWY_ATTR {
                       const Vector most = load(largest + start);
                       Vector total = splat(0);
                       Vector equals = is_first ? splat(-1) : load(ties + start);
                       for (; at < end; at += stride) {
                         const Vector x = load(from + at, count) - most;
                         const Vector weight = softmax_weight(x);
                         if (logarithm) {
                           equals += as_number(hn::Eq(x, splat(0)));
                           total += hn::IfThenZeroElse(hn::Eq(x, splat(0)), weight);
                         } else {
                           store(weight, to + at, count);
                           total += weight;
                         }
                       }
                       store(is_first ? total : total + load(totals + start), totals + start);
                       store(equals, ties + start);
                     });
  for (int64_t start = 0; start < columns; start += lanes) {
    const Vector total = load(totals + start);
    store(logarithm ? log1p(hn::MulAdd(total, splat(1 / top_weight), load(ties + start)))
                    : splat(1) / total,
          totals + start);
  }
  for_each_block([&](int64_t start, int64_t count, int64_t at, int64_t end, bool) HWY_ATTR {
    const Vector most = load(largest + start);
    const Vector last = load(totals + start);
    for (; at < end; at += stride) {
      store(logarithm ? load(from + at, count) - most - last : load(to + at, count) * last, to + at,
            count);
    }
  });
}

HWY_FLATTEN void softmax_columns(const Softmax& softmax, const float* input, Block<float> output,
                                 int64_t rows, int64_t columns) {
  for (int64_t first = 0; first < columns; first += softmax_strip) {
    softmax_strip_of(softmax.logarithm, input + first, output.data + first, output.stride, rows,
                     std::min(softmax_strip, columns - first));
  }
}

HWY_FLATTEN void log_softmax_rows(const float* input, float* output, int64_t rows, int64_t length) {
  const int64_t most_rows = group_size(length);
  for (; rows > 0; rows -= most_rows, input += most_rows * length, output += most_rows * length) {
    const int64_t group = std::min(rows, most_rows);
    std::array<float, rows_together> largest;
    std::array<float, rows_together> totals{};
    for (int64_t row = 0; row < group; ++row) {
      largest[row] = hn::GetLane(largest_of(input + row * length, length));
    }
    for (int64_t row = 0; row < group; ++row) {
      // The largest weights are exactly 1, and are counted apart so that log1p sees the others
      // whole.
      int64_t ties = -1;
      const double rest = sum_of(length, [&](int64_t start, int64_t count) HWY_ATTR {
        const Vector x = fill_past(load(input + row * length + start, count), count, -infinity) -
                         splat(largest[row]);
        const auto is_tie = hn::Eq(x, splat(0));
        ties += static_cast<int64_t>(hn::CountTrue(Tag(), is_tie));
        return hn::IfThenZeroElse(is_tie, softmax_weight(x));
      });
      totals[row] = static_cast<float>(static_cast<double>(ties) + rest / top_weight);
    }
    for_each_vector(rows_together, [&](int64_t start, int64_t count) HWY_ATTR {
      store(log1p(load(&totals[start], count)), &totals[start], count);
    });
    for (int64_t row = 0; row < group; ++row) {
      const Vector most = splat(largest[row]);
      const Vector log_total = splat(totals[row]);
      for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
        store(load(input + row * length + start, count) - most - log_total,
              output + row * length + start, count);
      });
    }
  }
}

RowKernels table() {
  return {unary,       binary,         ramp,         combine_rows,    reduce_row,
          reduce_rows, normalize_rows, softmax_rows, softmax_columns, log_softmax_rows};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::RowKernels tenon::cpu::row_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
