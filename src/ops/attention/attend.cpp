#include "ops/attention/attend.h"

#include "ops/framework/view_types.h"

namespace tenon {
namespace {

/// With fewer, a plain kernel is as quick as padding the heads, and rounds less.
constexpr int64_t least_padded_scores = 4096;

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

/// Rows that the tensor cores' kernels take: a multiple of 16 bytes, at least 32, and aligned.
/// Zeros make up the rest.
View with_whole_pieces(Recorder& recorder, const View& view) {
  constexpr int64_t piece = 8;
  Shape shape = view.shape;
  shape[3] = std::max(round_up(shape[3], piece), 2 * piece);
  int64_t steps = view.offset;
  for (int64_t axis = 0; axis < 3; ++axis) {
    steps |= view.shape[axis] > 1 ? view.strides[axis] : 0;
  }
  if (view.size() == 0 || (shape == view.shape && (steps % piece == 0 || view.stride(-1) != 1))) {
    return view;
  }
  const View padded = recorder.allocate(view.type, shape, {0, 2, 1, 3});
  const View margin = slice(padded, 3, view.shape[3], shape[3] - view.shape[3]);
  recorder.copy(view, slice(padded, 3, 0, view.shape[3]));
  if (margin.size() > 0) {
    recorder.copy(uniform_view(recorder, view.type, margin.shape, 0), margin);
  }
  return padded;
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
  AttentionOperands used = operands;
  if (recorder.capabilities().fuses_regions && is_half(operands.query.type) &&
      shape[0] * shape[1] * shape[2] >= least_padded_scores / std::max<int64_t>(keys, 1) &&
      keys > 0 && shape[3] > 0 && !operands.new_key.is_present()) {
    for (View* view : {&used.query, &used.key, &used.value}) {
      *view = with_whole_pieces(recorder, *view);
    }
  }
  const std::vector<View> inputs = arrange(recorder, used);
  shape[3] = used.value.shape[3];
  const View result = recorder.allocate(operands.query.type, shape, {0, 2, 1, 3});
  recorder.emit(attention, inputs, result);
  return slice(result, 3, 0, operands.value.shape[3]);
}

}  // namespace tenon
