// Col2Im (fold): adds the values of windows back into an image, one axis at a time. They are copied
// into as few layers as keep them from meeting, and the layers are summed.

#include <numeric>

#include "ops/conv/sliding_window.h"
#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

void col2im_shape(Inference& inference) {
  const Dims& columns = inference.shape(0);
  if (columns.size() != 3 || inference.rank(1) != 1) {
    reject(
        "it needs an input of [batch, channels * block, blocks] and a list of sizes, and got {} "
        "and {}",
        inference.input(0).description(), inference.input(1).description());
  }
  const std::optional<Dims> sizes = inference.sizes(1);
  const std::optional<Integers> block = inference.integers(2);
  if (!sizes || !block) {
    return;
  }
  Dims shape = {columns[0], 1};
  std::ranges::transform(*sizes, std::back_inserter(shape), as_size);
  const Dims blocks = windowed_shape(inference.attributes, shape, *block, 1);
  const int64_t taps = element_count(*block);
  shape[1] = floor_div(columns[1], taps);
  if (sizes->empty() || known_to_differ(shape[1] * taps, columns[1]) ||
      known_to_differ(product(std::span(blocks).subspan(2)), columns[2])) {
    reject("{} does not hold the blocks of {} in an image of {}", inference.input(0).description(),
           to_string(*block), to_string(*sizes));
  }
  inference.set_shape(std::move(shape));
}

/// Axis 1 of `values` counts the taps, and `axis` the windows. The result lacks the first, and has
/// `size` places along the second.
View fold_axis(const Lowering& lowering, const View& values, int64_t axis, const WindowAxis& along,
               int64_t size) {
  // Two values meet only if their taps lie a multiple of stride / gcd apart, and their windows a
  // multiple of dilation / gcd. So a layer may take a group of neighbouring taps, or of windows.
  const int64_t common = std::gcd(along.stride, along.dilation);
  const int64_t taps_together = along.stride / common;
  const int64_t windows_together = along.dilation / common;
  const bool groups_taps =
      ceil_div(along.size, taps_together) <= ceil_div(values.shape[axis], windows_together);
  const int64_t grouped = groups_taps ? 1 : axis;
  const int64_t together = groups_taps ? taps_together : windows_together;
  const int64_t count = values.shape[grouped];

  Shape shape = values.shape;
  shape[1] = std::max<int64_t>(ceil_div(count, together), 1);
  shape[axis] = size;
  if (shape[1] > 1 && values.type == ElementType::string) {
    reject("its blocks overlap, and strings cannot be added");
  }
  Recorder& recorder = lowering.recorder;
  View layers = recorder.allocate(values.type, shape);
  recorder.copy(broadcast_to(image::scalar(recorder, values.type, 0), shape), layers);

  View places = layers;
  places.shape = values.shape;
  places.strides[1] = along.dilation * layers.strides[axis];
  places.strides[axis] *= along.stride;
  const auto copy_groups = [&](int64_t first, int64_t groups, int64_t members) {
    const auto split = [&](View view, int64_t layer_stride) {
      const int64_t stride = together * view.strides[grouped] + layer_stride;
      view.offset += first * stride;
      view.shape[grouped] = members;
      view.shape.push_back(groups);
      view.strides.push_back(stride);
      return view;
    };
    recorder.copy(split(values, 0), split(places, layers.strides[1]));
  };
  copy_groups(0, count / together, together);
  copy_groups(count / together, 1, count % together);

  if (shape[1] > 1) {
    const char* sum = values.type == ElementType::boolean ? "ReduceMax" : "ReduceSum";
    layers = lowering.call(sum, {layers, Integers{1}});
  }
  shape.erase(shape.begin() + 1);
  return recorder.reshape(layers, shape);
}

void lower_col2im(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const Window window = window_of(lowering.attributes(), shape, lowering.integers(2));
  const int64_t axes = std::ssize(window);
  // [planes, taps..., windows...]
  Shape split(1 + 2 * axes, shape[0] * shape[1]);
  Shape padded;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const WindowAxis& along = window[axis];
    padded.push_back(along.pad_begin + shape[2 + axis] + along.pad_end);
    split[1 + axis] = along.size;
    split[1 + axes + axis] = (padded[axis] - along.span()) / along.stride + 1;
  }
  const auto fold = [&](const View& columns) {
    View values =
        is_half(columns.type) ? cast_view(recorder, columns, ElementType::float32) : columns;
    values = recorder.reshape(values, split);
    for (int64_t axis = 0; axis < axes; ++axis) {
      values = fold_axis(lowering, values, 1 + axes, window[axis], padded[axis]);
      values = slice(values, axes, window[axis].pad_begin, shape[2 + axis]);
    }
    return cast_view(recorder, values, columns.type);
  };
  lowering.results = {
      recorder.reshape(image::for_each_part(recorder, lowering.input(0), fold), shape)};
}

}  // namespace

constexpr auto col2im_table = std::to_array<Operator>({
    {.name = "Col2Im",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "dilations pads strides",
     .shape_inputs = 0b110,
     .shape = col2im_shape,
     .lower = lower_col2im},
});
extern constexpr OperatorTable col2im_operators = col2im_table;

}  // namespace tenon
