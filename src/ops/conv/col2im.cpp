// Col2Im (fold): scatters the values of windows back into an image.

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

/// For each tap of each window, in that order, its place in a row-major plane of `padded`.
View places_of_taps(Recorder& recorder, const Window& window, const Shape& padded) {
  const int64_t axes = std::ssize(window);
  const Shape strides = Layout::row_major(ElementType::int64, padded).strides;
  View places = recorder.iota(element_count(padded));
  places.shape.resize(2 * axes);
  places.strides.resize(2 * axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const WindowAxis& along = window[axis];
    places.shape[axis] = along.size;
    places.strides[axis] = along.dilation * strides[axis];
    places.shape[axes + axis] = (padded[axis] - along.span()) / along.stride + 1;
    places.strides[axes + axis] = along.stride * strides[axis];
  }
  return recorder.reshape(places, {1, places.size()});
}

void lower_col2im(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const Window window = window_of(lowering.attributes(), shape, lowering.integers(2));
  Shape padded(shape.begin() + 2, shape.end());
  bool overlaps = false;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    padded[axis] += along.pad_begin + along.pad_end;
    overlaps |= along.stride < along.span() && along.stride + along.span() <= padded[axis];
  }
  if (overlaps && lowering.output_type() == ElementType::string) {
    reject("its blocks overlap, and strings cannot be added");
  }
  const int64_t planes = shape[0] * shape[1];
  const View places = places_of_taps(recorder, window, padded);
  const Shape rows = {planes, places.size()};
  const auto scatter = [&](const View& columns) {
    const View values =
        is_half(columns.type) ? cast_view(recorder, columns, ElementType::float32) : columns;
    const View zeros =
        broadcast_to(image::scalar(recorder, values.type, 0), {planes, element_count(padded)});
    const char* sum = values.type == ElementType::boolean ? "max" : "add";
    const View image = lowering.call(
        "ScatterElements", {zeros, broadcast_to(places, rows), recorder.reshape(values, rows)},
        {{"axis", int64_t{1}}, {"reduction", std::string(overlaps ? sum : "none")}});
    return cast_view(recorder, image, columns.type);
  };
  View result = image::for_each_part(recorder, lowering.input(0), scatter);
  padded.insert(padded.begin(), {shape[0], shape[1]});
  result = recorder.reshape(result, padded);
  for (int64_t axis = 2; axis < result.rank(); ++axis) {
    result = slice(result, axis, window[axis - 2].pad_begin, shape[axis]);
  }
  lowering.results = {result};
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "Col2Im",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "dilations pads strides",
     .shape_inputs = 0b110,
     .shape = col2im_shape,
     .lower = lower_col2im},
});
extern constexpr OperatorTable col2im_operators = operators;

}  // namespace tenon
