#include "ops/framework/lowering.h"

namespace tenon {

View emit_along_axis(Recorder& recorder, Primitive primitive, const View& input, int64_t axis,
                     ElementType type, int64_t length) {
  AxisOrder order = memory_order(input);
  std::erase(order, axis);
  order.push_back(axis);
  Shape shape = input.shape;
  shape[axis] = 1;
  const int64_t rows = element_count(shape);
  shape[axis] = length;
  const View source = reinterpret(recorder.dense(input, order), {rows, input.shape[axis]});
  View result = recorder.allocate(type, shape, order);
  recorder.emit(std::move(primitive), {source}, reinterpret(result, {rows, length}));
  return result;
}

}  // namespace tenon
