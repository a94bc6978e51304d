#include "ops/framework/lowering.h"

namespace tenon {

Shape slabs_around(const View& view, int64_t axis) {
  Shape slabs = {1, view.shape[axis], 1};
  size_t side = 0;
  for (const int64_t each : memory_order(view)) {
    side = each == axis ? 2 : side;
    slabs[side] *= each == axis ? 1 : view.shape[each];
  }
  return slabs;
}

View emit_along_axis(Recorder& recorder, Primitive primitive, const View& input, int64_t axis,
                     ElementType type, int64_t length, int64_t least_columns) {
  AxisOrder order = memory_order(input);
  Shape slabs = slabs_around(input, axis);
  if (slabs[2] < least_columns) {
    std::erase(order, axis);
    order.push_back(axis);
    slabs = {slabs[0] * slabs[2], slabs[1]};
  }
  const View source = reinterpret(recorder.dense(input, order), slabs);
  Shape shape = input.shape;
  shape[axis] = length;
  slabs[1] = length;
  View result = recorder.allocate(type, shape, order);
  recorder.emit(std::move(primitive), {source}, reinterpret(result, slabs));
  return result;
}

}  // namespace tenon
