// Dropout and the softmax's gradient within an attention, and sums down columns.

#include "cpu/simd/targets.h"
#include "cpu/simd/training_kernels.h"
#include "primitives/dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/training.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// What dropout multiplies some weights by.
HWY_INLINE Vector kept_factors(const RowDropout& dropout, int64_t start, int64_t count) {
  if (dropout.column_keys == nullptr) {
    return splat(dropout.kept_factor);
  }
  const hn::RebindToUnsigned<Tag> words;
  const hn::RebindToSigned<Tag> integers;
  const auto keys =
      hn::BitCast(words, load(reinterpret_cast<const float*>(dropout.column_keys + start), count));
  const auto mixed = hn::Mul(hn::Xor(keys, hn::Set(words, dropout.row_key)),
                             hn::Set(words, first_dropout_multiplier));
  const auto draws = hn::Mul(hn::Xor(mixed, hn::ShiftRight<dropout_shift>(mixed)),
                             hn::Set(words, second_dropout_multiplier));
  // With their top bits turned, unsigned numbers compare as signed ones.
  const auto top = hn::Set(words, 0x8000'0000);
  const auto is_dropped =
      hn::Lt(hn::BitCast(integers, hn::Xor(draws, top)),
             hn::BitCast(integers, hn::Xor(hn::Set(words, dropout.threshold), top)));
  return hn::IfThenZeroElse(hn::RebindMask(Tag(), is_dropped), splat(dropout.kept_factor));
}

HWY_FLATTEN void drop_weights(const RowDropout& given, float* weights, int64_t length) {
  const RowDropout dropout = given;
  for_each_vector(length, [&](int64_t start, int64_t count) HWY_ATTR {
    store(load(weights + start, count) * kept_factors(dropout, start, count), weights + start,
          count);
  });
}

/// The shift is taken from the very numbers that it is subtracted from, in two rounds, so that the
/// row's gradients add up to 0 as nearly as they can.
HWY_FLATTEN void differentiate_scores(const ScoreRow& given) {
  const ScoreRow row = given;
  const Vector scale = splat(row.scale);
  Vector totals = splat(0);
  Vector products = splat(0);
  for_each_vector(row.count, [&](int64_t start, int64_t count) HWY_ATTR {
    const Vector mask = row.mask == nullptr ? splat(0) : load(row.mask + start, count);
    const Vector score = hn::MulAdd(load(row.weights + start, count), scale, mask);
    const Vector weight =
        fill_past(softmax_weight(score - splat(row.log_sum)), count, 0) * splat(1 / top_weight);
    const Vector of_weight =
        load(row.gradients + start, count) * kept_factors(row.dropout, start, count);
    store(weight, row.weights + start, count);
    store(of_weight, row.gradients + start, count);
    totals = totals + weight;
    products = hn::MulAdd(weight, of_weight, products);
  });
  const float total = sum_of_lanes(totals);
  const float share = total == 0 ? 0 : 1 / total;
  const Vector shift = splat(sum_of_lanes(products) * share);
  products = splat(0);
  for_each_vector(row.count, [&](int64_t start, int64_t count) HWY_ATTR {
    products = hn::MulAdd(load(row.weights + start, count),
                          load(row.gradients + start, count) - shift, products);
  });
  const Vector left_over = splat(sum_of_lanes(products) * share);
  for_each_vector(row.count, [&](int64_t start, int64_t count) HWY_ATTR {
    const Vector weight = load(row.weights + start, count);
    const Vector distance = load(row.gradients + start, count) - shift - left_over;
    store(weight * distance * scale, row.gradients + start, count);
    store(weight * kept_factors(row.dropout, start, count), row.weights + start, count);
  });
}

HWY_FLATTEN void sum_columns(const ShiftedRows& left, const ShiftedRows& right, int64_t rows,
                             int64_t columns, float* sums, float* products) {
  for_each_vector(columns, [&](int64_t start, int64_t count) HWY_ATTR {
    const Vector left_shift = left.shifts == nullptr ? splat(0) : load(left.shifts + start, count);
    const Vector right_shift =
        right.shifts == nullptr ? splat(0) : load(right.shifts + start, count);
    Vector sum = splat(0);
    Vector product = splat(0);
    for (int64_t row = 0; row < rows; ++row) {
      const Vector first =
          load(left.rows.data + row * left.rows.stride + start, count) - left_shift;
      const Vector second =
          load(right.rows.data + row * right.rows.stride + start, count) - right_shift;
      sum = sum + first;
      product = hn::MulAdd(first, second, product);
    }
    store(sum, sums + start, count);
    store(product, products + start, count);
  });
}

TrainingKernels table() {
  return {drop_weights, differentiate_scores, sum_columns};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::TrainingKernels tenon::cpu::training_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
