// DeformConv: samples the image at the moved taps, and multiplies the result by the filters.

#include "ops/conv/sliding_window.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/image/resampling.h"

namespace tenon {
namespace {

using Outside = Sample::Outside;

constexpr size_t offset_input = 2;
constexpr size_t bias_input = 3;
constexpr size_t mask_input = 4;

void deform_conv_shape(Inference& inference) {
  require_image(inference);
  const Dims& image = inference.shape(0);
  const std::optional<Shape> filters = inference.input(1).fixed_shape();
  if (!filters) {
    return;
  }
  const int64_t groups = inference.attributes.integer("group", 1);
  const int64_t offset_groups = inference.attributes.integer("offset_group", 1);
  if (filters->size() != image.size() || groups < 1 || offset_groups < 1 ||
      (*filters)[0] % groups != 0 || (*filters)[1] < 1 ||
      known_to_differ(image[1], checked_multiply((*filters)[1], groups)) ||
      (*filters)[1] * groups % offset_groups != 0) {
    reject("cannot convolve {} with filters {} in {} group(s) and {} offset group(s)",
           inference.input(0).description(), to_string(*filters), groups, offset_groups);
  }
  const Integers kernel(filters->begin() + 2, filters->end());
  if (inference.attributes.integers("kernel_shape", kernel) != kernel) {
    reject("kernel_shape does not match filters of shape {}", to_string(*filters));
  }
  const Dim taps = checked_multiply(offset_groups, element_count(kernel));
  Dims shape = windowed_shape(inference.attributes, image, kernel, taps);
  expect_shape(inference, mask_input, "mask", shape);
  shape[1] = taps * std::ssize(kernel);
  expect_shape(inference, offset_input, "offsets", shape);
  shape[1] = (*filters)[0];
  expect_shape(inference, bias_input, "bias", {shape[1]});
  inference.set_shape(std::move(shape));
}

/// Where a plain convolution would read along one axis, as [output pixels, taps].
View regular_coordinates(Recorder& recorder, const Window& window, const Shape& pixels,
                         int64_t axis, ElementType type) {
  const int64_t axes = std::ssize(window);
  Shape shape = pixels;
  for (const WindowAxis& each : window) {
    shape.push_back(each.size);
  }
  const WindowAxis& along = window[axis];
  const View pixel = recorder.iota(pixels[axis], axis, 2 * axes);
  const View tap = recorder.iota(along.size, axes + axis, 2 * axes);
  const View places = recorder.map({pixel, tap}, [&](std::span<const Term> x) {
    const Term start = x[0] * static_cast<double>(along.stride);
    const Term place = start + x[1] * static_cast<double>(along.dilation);
    return cast(place + static_cast<double>(-along.pad_begin), type);
  });
  const int64_t count = element_count(pixels);
  return recorder.reshape(broadcast_to(places, shape), {count, element_count(shape) / count});
}

/// Samples every tap of every window, and then convolves those with the flattened filters.
void lower_deform_conv(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const ElementType type = image::summing_type(lowering.output_type());
  const auto input = [&](size_t index) { return cast_view(recorder, lowering.input(index), type); };
  const View image = input(0);
  const View filters = input(1);
  const Shape shape = lowering.output_shape();
  const Shape pixel_shape(shape.begin() + 2, shape.end());
  const Integers kernel(filters.shape.begin() + 2, filters.shape.end());
  const Window window = window_of(lowering.attributes(), image.shape, kernel);
  const int64_t axes = std::ssize(window);
  const int64_t pixels = element_count(pixel_shape);
  const int64_t taps = element_count(kernel);
  const int64_t offset_groups = lowering.attributes().integer("offset_group", 1);
  // Each offset group is sampled as an image of its own.
  const int64_t images = shape[0] * offset_groups;
  Shape grouped = image.shape;
  grouped[0] = images;
  grouped[1] /= offset_groups;

  const View offsets = recorder.reshape(input(offset_input), {images, taps, axes, pixels});
  const View points = recorder.allocate(type, {images, pixels * taps, axes}, {2, 0, 1});
  for (int64_t axis = 0; axis < axes; ++axis) {
    const View moves = permute(slice(offsets, 2, axis, 1), {0, 2, 3, 1});
    const View regular = regular_coordinates(recorder, window, pixel_shape, axis, type);
    recorder.copy(
        recorder.reshape(lowering.call("Add", {regular, moves}), {images, pixels * taps, 1}),
        slice(points, 2, axis, 1));
  }
  const View source = permute(recorder.reshape(image, grouped), channels_last_order(axes + 2));
  View samples = image::sample(
      lowering, {Interpolation::linear, Outside::zeros, Sample::Units::pixels}, source, points);
  samples = recorder.reshape(samples, {shape[0], offset_groups, pixels, taps, grouped[1]});
  if (lowering.facts.has(mask_input)) {
    const View mask =
        recorder.reshape(input(mask_input), {shape[0], offset_groups, taps, pixels, 1});
    samples = lowering.call("Mul", {samples, permute(mask, {0, 1, 3, 2, 4})});
  }
  samples = reinterpret(recorder.dense(permute(samples, {0, 2, 3, 1, 4})),
                        {shape[0], pixels, taps, image.shape[1]});
  const View flat_filters = recorder.reshape(filters, {shape[1], filters.shape[1], 1, taps});
  const View result =
      lowering.call("Conv", {permute(samples, {0, 3, 1, 2}), flat_filters, input(bias_input)},
                    {{"group", lowering.attributes().integer("group", 1)}});
  lowering.results = {cast_view(recorder, recorder.reshape(result, shape), lowering.output_type())};
}

}  // namespace

constexpr auto deform_conv_table = std::to_array<Operator>({
    {.name = "DeformConv",
     .min_inputs = 3,
     .max_inputs = 5,
     .attributes = "dilations group kernel_shape offset_group pads strides",
     .accepts = Accepts::floats,
     .type = common_type,
     .shape = deform_conv_shape,
     .lower = lower_deform_conv},
});
extern constexpr OperatorTable deform_conv_operators = deform_conv_table;

}  // namespace tenon
