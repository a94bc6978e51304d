// The online softmax, and the two matmuls for a few queries. Those read keys and values straight
// from the cache, once, so they are bound by memory and fetch ahead of themselves.

#include <cmath>

#include "base/shape.h"
#include "cpu/simd/attention_kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/online_softmax.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
/// With four queries, this many vectors each leave registers for the operands.
constexpr int group = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

/// Replaces each vector by make(start, count), and combines the results. Four go together, since
/// each is a long chain.
template <typename Combine, typename Make>
HWY_INLINE Vector map_and_fold(const Products& products, float identity, Combine combine,
                               Make make) {
  Vector total = splat(identity);
  int64_t start = 0;
  for (; start + 4 * lanes <= products.count; start += 4 * lanes) {
    Vector made[4];
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) {
      made[v] = make(start + v * lanes, lanes);
    }
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) {
      store(made[v], products.values + start + v * lanes);
    }
    total = combine(combine(combine(made[0], made[1]), combine(made[2], made[3])), total);
  }
  for (; start < products.count; start += lanes) {
    const int64_t count = products.count - start;
    const Vector made = make(start, count);
    store(made, products.values + start, count);
    total = combine(fill_past(made, count, identity), total);
  }
  return total;
}

/// Leaves the scores in place of the products, and returns the largest.
template <typename Transform>
HWY_INLINE float make_scores(const Products& products, Transform transform) {
  const auto larger = [](Vector x, Vector y) HWY_ATTR { return hn::Max(x, y); };
  const auto score = [&](int64_t start, int64_t count) HWY_ATTR {
    return transform(load(products.values + start, count), start, count);
  };
  return hn::GetLane(hn::MaxOfLanes(Tag(), map_and_fold(products, minus_infinity, larger, score)));
}

HWY_FLATTEN float weigh(const Products& given, RowWeight& row) {
  const Products products = given;
  Vector scale = splat(products.scale);
  if (products.softcap != 0) {
    const Vector steepness = splat(products.scale / products.softcap);
    make_scores(products, [&](Vector x, int64_t, int64_t) HWY_ATTR { return tanh(x * steepness); });
    scale = splat(products.softcap);
  }
  const float largest =
      products.mask == nullptr
          ? make_scores(products, [&](Vector x, int64_t, int64_t) HWY_ATTR { return x * scale; })
          : make_scores(products, [&](Vector x, int64_t start, int64_t count) HWY_ATTR {
              return hn::MulAdd(x, scale, load(products.mask + start, count));
            });
  const float level = std::max(row.level, largest);
  // While every key so far is masked, subtracting -infinity would give NaN.
  const Vector base = splat(level == minus_infinity ? 0 : level);
  const auto add = [](Vector x, Vector y) HWY_ATTR { return x + y; };
  const Vector total = map_and_fold(products, 0, add, [&](int64_t start, int64_t count) HWY_ATTR {
    return softmax_weight(load(products.values + start, count) - base);
  });
  const float rescale =
      level == row.level ? 1 : hn::GetLane(softmax_weight(splat(row.level) - base)) / top_weight;
  row = {level, row.total * rescale + sum_of_lanes(total)};
  return rescale;
}

HWY_FLATTEN void scale_row(const float* input, float factor, float* output, int64_t length) {
  for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
    store(load(input + start, count) * splat(factor), output + start, count);
  });
}

/// Walks through upcoming memory, a vector for each that is read.
struct Lookahead {
  const char* next;

  HWY_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    next += sizeof(Vector);
  }
};

template <int Queries>
HWY_INLINE void dot_group(const float* const (&queries)[Queries], const float* const (&keys)[group],
                          int64_t head_size, Lookahead& lookahead, float (&dots)[Queries][group]) {
  Vector sums[Queries][group];
#pragma GCC unroll 16
  for (int i = 0; i < Queries * group; ++i) {
    sums[i / group][i % group] = splat(0);
  }
  for_each_vector(head_size, [&](int64_t start, int64_t count) HWY_ATTR {
#pragma GCC unroll 4
    for (int k = 0; k < group; ++k) {
      lookahead.advance();
      const Vector key = load(keys[k] + start, count);
#pragma GCC unroll 4
      for (int q = 0; q < Queries; ++q) {
        sums[q][k] = hn::MulAdd(load(queries[q] + start, count), key, sums[q][k]);
      }
    }
  });
#pragma GCC unroll 16
  for (int i = 0; i < Queries * group; ++i) {
    dots[i / group][i % group] = sum_of_lanes(sums[i / group][i % group]);
  }
}

/// A group that is not full repeats its last member.
template <int Queries>
HWY_INLINE void dot_rows_of(std::span<const float* const> given, const Rows& keys, float* products,
                            int64_t product_stride, Lookahead lookahead) {
  const float* queries[Queries];
  for (size_t q = 0; q < Queries; ++q) {
    queries[q] = given[std::min(q, given.size() - 1)];
  }
  for (int64_t first = 0; first < keys.count; first += group) {
    const float* rows[group];
    for (int k = 0; k < group; ++k) {
      rows[k] = keys.data + std::min(first + k, keys.count - 1) * keys.stride;
    }
    float dots[Queries][group];
    dot_group(queries, rows, keys.columns, lookahead, dots);
    // The products have room for a whole last group.
    for (size_t q = 0; q < given.size(); ++q) {
      std::memcpy(products + q * product_stride + first, dots[q], sizeof dots[q]);
    }
  }
}

HWY_FLATTEN void dot_rows(std::span<const float* const> queries, const Rows& keys, float* products,
                          int64_t product_stride, const void* upcoming) {
  const Lookahead lookahead{static_cast<const char*>(upcoming)};
  if (queries.size() == 1) {
    dot_rows_of<1>(queries, keys, products, product_stride, lookahead);
  } else {
    dot_rows_of<few_queries>(queries, keys, products, product_stride, lookahead);
  }
}

/// `Vectors` vectors of columns from `column` on, the last of which has `count`.
template <int Queries, int Vectors>
HWY_INLINE void add_columns(const float* const (&weights)[Queries], int64_t queries,
                            const Rows& values, int64_t column, int64_t count, float* results,
                            Lookahead& lookahead) {
  Vector sums[Queries][Vectors];
#pragma GCC unroll 16
  for (int i = 0; i < Queries * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] = splat(0);
  }
  for (int64_t k = 0; k < values.count; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      lookahead.advance();
      const Vector value = load(values.data + k * values.stride + column + v * lanes, count);
#pragma GCC unroll 4
      for (int q = 0; q < Queries; ++q) {
        sums[q][v] = hn::MulAdd(splat(weights[q][k]), value, sums[q][v]);
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < Queries * Vectors; ++i) {
    if (i / Vectors < queries) {
      float* result = results + i / Vectors * values.columns + column + i % Vectors * lanes;
      store(load(result, count) + sums[i / Vectors][i % Vectors], result, count);
    }
  }
}

template <int Queries>
HWY_INLINE void add_rows_of(const float* first_weights, int64_t weight_stride, int64_t queries,
                            const Rows& values, float* sums, Lookahead lookahead) {
  const float* weights[Queries];
  for (int64_t q = 0; q < Queries; ++q) {
    weights[q] = first_weights + std::min(q, queries - 1) * weight_stride;
  }
  int64_t column = 0;
  for (; column + group * lanes <= values.columns; column += group * lanes) {
    add_columns<Queries, group>(weights, queries, values, column, lanes, sums, lookahead);
  }
  for (; column < values.columns; column += lanes) {
    add_columns<Queries, 1>(weights, queries, values, column, values.columns - column, sums,
                            lookahead);
  }
}

HWY_FLATTEN void add_rows(const float* weights, int64_t weight_stride, int64_t queries,
                          const Rows& values, float* sums, const void* upcoming) {
  const Lookahead lookahead{static_cast<const char*>(upcoming)};
  if (queries == 1) {
    add_rows_of<1>(weights, weight_stride, queries, values, sums, lookahead);
  } else {
    add_rows_of<few_queries>(weights, weight_stride, queries, values, sums, lookahead);
  }
}

AttentionKernels table() {
  return {weigh, scale_row, dot_rows, add_rows};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::AttentionKernels tenon::cpu::attention_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
