#include "ops/attention/attend.h"

namespace tenon {
namespace {

/// `view` with a last stride of 1. A copy leaves out the axes that are broadcast.
View with_dense_rows(Recorder& recorder, View view) {
  if (!view.is_present()) {
    return view;
  }
  if (view.stride(-1) != 1 && view.extent(-1) > 1) {
    const Shape shape = view.shape;
    for (int64_t axis = 0; axis < view.rank() - 1; ++axis) {
      view.shape[axis] = view.strides[axis] == 0 ? std::min<int64_t>(shape[axis], 1) : shape[axis];
    }
    view = broadcast_to(recorder.dense(view), shape);
  }
  view.strides.back() = 1;
  return view;
}

/// A length that does not fit stays out of range.
View as_int32(Recorder& recorder, const View& lengths) {
  if (lengths.type != ElementType::int64) {
    return recorder.dense(lengths);
  }
  return recorder.map({lengths}, [](std::span<const Term> terms) {
    const Term low = terms[0].constant(std::numeric_limits<std::int32_t>::min());
    const Term high = terms[0].constant(std::numeric_limits<std::int32_t>::max());
    return cast(clamp(terms[0], low, high), ElementType::int32);
  });
}

}  // namespace

std::vector<View> arrange(Recorder& recorder, const AttentionOperands& operands) {
  Shape shape = operands.query.shape;
  shape[3] = operands.key.shape[2];
  return {with_dense_rows(recorder, operands.query),
          with_dense_rows(recorder, operands.key),
          with_dense_rows(recorder, operands.value),
          with_dense_rows(recorder, broadcast_to(operands.mask, shape)),
          recorder.dense(operands.sinks),
          as_int32(recorder, operands.key_lengths),
          as_int32(recorder, operands.query_lengths),
          recorder.dense(operands.block_rows),
          recorder.dense(operands.block_columns),
          with_dense_rows(recorder, operands.new_key),
          with_dense_rows(recorder, operands.new_value),
          recorder.dense(operands.row_keys),
          recorder.dense(operands.column_keys)};
}

View attend(Recorder& recorder, Attention attention, const AttentionOperands& operands) {
  Shape shape = operands.query.shape;
  const int64_t keys = operands.key.shape[2];
  // A bound that no key can be beyond is no bound, and the kernels' sums then cannot overflow.
  for (int64_t* bound : {&attention.keys_before, &attention.keys_after}) {
    if (*bound < 0 || *bound > keys + shape[2] + std::abs(attention.first_position)) {
      *bound = Attention::unbounded;
    }
  }
  const std::vector<View> inputs = arrange(recorder, operands);
  shape[3] = operands.value.shape[3];
  View result = recorder.allocate(operands.query.type, shape, {0, 2, 1, 3});
  recorder.emit(attention, inputs, result);
  return result;
}

}  // namespace tenon
