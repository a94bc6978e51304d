#include "ops/attention/heads.h"

#include <cmath>

#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"

namespace tenon {

Dim head_size_of(const Dim& width, int64_t heads) {
  if (heads < 1 || (width.is_constant() && width.value() % heads != 0)) {
    reject("cannot cut a width of {} into {} heads", width.to_string(), heads);
  }
  return floor_div(width, heads);
}

float default_scale(int64_t head_size) {
  return static_cast<float>(1 / std::sqrt(static_cast<double>(std::max<int64_t>(head_size, 1))));
}

Dims split_heads(const Dims& shape, int64_t heads) {
  if (shape.size() == 4) {
    return shape;
  }
  if (shape.size() != 3) {
    reject("a tensor of heads must have 3 or 4 axes, and one has the shape {}", to_string(shape));
  }
  return {shape[0], heads, shape[1], head_size_of(shape[2], heads)};
}

View split_heads(Recorder& recorder, const View& view, int64_t heads) {
  if (view.rank() == 4) {
    return view;
  }
  const Shape shape = {view.shape[0], view.shape[1], heads, view.shape[2] / heads};
  return permute(recorder.reshape(view, shape), {0, 2, 1, 3});
}

Dims merge_heads(const Dims& shape) {
  return {shape[0], shape[2], shape[1] * shape[3]};
}

View merge_heads(Recorder& recorder, const View& heads) {
  return recorder.reshape(permute(heads, {0, 2, 1, 3}),
                          {heads.shape[0], heads.shape[2], heads.shape[1] * heads.shape[3]});
}

View pick(const View& stack, int64_t axis, int64_t index) {
  if (!stack.is_present()) {
    return stack;
  }
  View part = slice(stack, axis, index, 1);
  part.shape.erase(part.shape.begin() + axis);
  part.strides.erase(part.strides.begin() + axis);
  return part;
}

void store_tokens(Recorder& recorder, const View& past, const View& fresh, int64_t position,
                  const View& cache) {
  if (past.is_present()) {
    recorder.copy(past, slice(cache, 2, 0, past.shape[2]));
  }
  recorder.copy(fresh, slice(cache, 2, position, fresh.shape[2]));
}

View append_tokens(Recorder& recorder, const View& past, const View& fresh) {
  if (!past.is_present()) {
    return fresh;
  }
  Shape shape = fresh.shape;
  shape[2] += past.shape[2];
  View result = recorder.allocate(fresh.type, shape);
  store_tokens(recorder, past, fresh, past.shape[2], result);
  return result;
}

void check_heads(const Dims& query, const Dims& key, const Dims& value) {
  const std::optional<Integers> heads = as_constants({query[1], key[1]});
  const bool shares_evenly =
      !heads || (heads->back() > 0 ? heads->front() % heads->back() == 0 : heads->front() == 0);
  if (!shares_evenly || !may_be_equal(key, {query[0], value[1], value[2], query[3]}) ||
      known_to_differ(value[0], query[0])) {
    reject("queries {}, keys {} and values {} do not fit; each is [batch,heads,tokens,depth]",
           to_string(query), to_string(key), to_string(value));
  }
}

View apply_rope(Recorder& recorder, const View& heads, const View& cosines, const View& sines,
                const View& positions, bool interleaved) {
  if (cosines.shape[1] == 0 || heads.size() == 0) {
    return heads;
  }
  const auto as_table = [&](const View& view) {
    return recorder.dense(cast_view(recorder, view, heads.type));
  };
  const bool is_by_token = heads.strides[2] > heads.strides[1];
  View result = recorder.allocate(heads.type, heads.shape,
                                  is_by_token ? AxisOrder{0, 2, 1, 3} : row_major_order(4));
  recorder.emit(Rope{interleaved},
                {heads.stride(-1) == 1 ? heads : recorder.dense(heads), as_table(cosines),
                 as_table(sines), broadcast_to(positions, {heads.shape[0], heads.shape[2]})},
                result);
  return result;
}

View apply_rope(Recorder& recorder, const View& heads, const View& cosines, const View& sines,
                bool interleaved) {
  const Shape& shape = cosines.shape;
  const Shape rows = {shape[0] * shape[1], shape[2]};
  return apply_rope(recorder, heads, recorder.reshape(cosines, rows), recorder.reshape(sines, rows),
                    reinterpret(recorder.iota(rows[0]), {shape[0], shape[1]}), interleaved);
}

void drop_unread_outputs(Import& node) {
  node.output_count = std::max<size_t>(node.outputs_read, 1);
}

}  // namespace tenon
