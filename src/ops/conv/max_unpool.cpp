#include "ops/conv/sliding_window.h"
#include "ops/framework/expectations.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

ElementType max_unpool_type(const Inference& inference) {
  require_one_type(ElementType::int64, inference.input(1).type);
  return inference.input(0).type;
}

void max_unpool_shape(Inference& inference) {
  require_image(inference);
  Dims shape = inference.shape(0);
  expect_shape(inference, 1, "indices", shape);
  expect_shape(inference, 2, "output_shape", {inference.rank(0)});
  const Window window = window_of(inference.attributes, Shape(shape.size()),
                                  inference.attributes.required<Integers>("kernel_shape"));
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    shape[axis + 2] =
        (shape[axis + 2] - 1) * along.stride + (along.size - along.pad_begin - along.pad_end);
  }
  if (std::optional<Dims> sizes = inference.has(2) ? inference.sizes(2) : shape) {
    std::ranges::transform(*sizes, sizes->begin(), as_size);
    inference.set_shape(std::move(*sizes));
  }
}

void lower_max_unpool(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const View values = lowering.input(0);
  const View zeros = broadcast_to(image::scalar(recorder, values.type, 0), {element_count(shape)});
  const View indices = recorder.reshape(lowering.input(1), {values.size()});
  const View flat = recorder.reshape(values, {values.size()});
  lowering.results = {
      recorder.reshape(lowering.call("ScatterElements", {zeros, indices, flat}), shape)};
}

}  // namespace

constexpr auto max_unpool_table = std::to_array<Operator>({
    {.name = "MaxUnpool",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "kernel_shape pads strides",
     .accepts = Accepts::floats,
     .shape_inputs = 0b100,
     .type = max_unpool_type,
     .shape = max_unpool_shape,
     .lower = lower_max_unpool},
});
extern constexpr OperatorTable max_unpool_operators = max_unpool_table;

}  // namespace tenon
