// The operators that read an image at computed points, and AffineGrid, which makes such points.

#include "ops/core/builder.h"
#include "ops/core/expectations.h"
#include "ops/core/resampling.h"
#include "ops/core/sliding_window.h"
#include "ops/core/view_types.h"

namespace tenon {
namespace {

using Outside = Sample::Outside;

Interpolation interpolation_of(const Attributes& attributes) {
  constexpr std::array modes = {Interpolation::linear, Interpolation::nearest,
                                Interpolation::cubic};
  return modes[image::choice_of(attributes, "mode", {"linear", "nearest", "cubic"})];
}

Outside outside_of(const Attributes& attributes) {
  const auto outside = static_cast<Outside>(
      image::choice_of(attributes, "padding_mode", {"zeros", "border", "reflection"}));
  const bool at_center = outside == Outside::mirror_at_edge && attributes.flag("align_corners");
  return at_center ? Outside::mirror_at_center : outside;
}

/// Before opset 20 the modes were "bilinear" and "bicubic".
void import_grid_sample(Import& node) {
  const std::string mode = node.attributes.text("mode", "");
  if (mode == "bilinear" || mode == "bicubic") {
    node.attributes.set("mode", mode.substr(2));
  }
}

ElementType grid_sample_type(const Inference& inference) {
  const ElementType type = inference.input(0).type;
  if (!is_float(inference.input(1).type)) {
    reject("its grid must hold floats, and is {}", inference.input(1).description());
  }
  outside_of(inference.attributes);
  if (interpolation_of(inference.attributes) != Interpolation::nearest &&
      type == ElementType::string) {
    reject("strings can be sampled only in the mode \"nearest\"");
  }
  return type;
}

void grid_sample_shape(Inference& inference) {
  require_image(inference);
  const Dims& image = inference.shape(0);
  const Dims& grid = inference.shape(1);
  if (grid.size() != image.size() || known_to_differ(grid[0], image[0]) ||
      known_to_differ(grid.back(), inference.rank(0) - 2)) {
    reject("a grid of shape {} does not fit {}", to_string(grid), inference.input(0).description());
  }
  Dims shape = {image[0], image[1]};
  shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
  inference.set_shape(std::move(shape));
}

void lower_grid_sample(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const AxisOrder order = channels_last_order(lowering.facts.rank(0));
  const View image = permute(lowering.input(0), order);
  const View grid = lowering.input(1);
  const int64_t axes = grid.extent(-1);
  const View listed =
      recorder.reshape(grid, {grid.shape[0], grid.size() / (grid.shape[0] * axes), axes});
  // The grid lists the last axis first.
  const View points = slice(listed, 2, axes - 1, axes, -1);
  const Attributes& attributes = lowering.attributes();
  const Interpolation interpolation = interpolation_of(attributes);
  const Sample how{interpolation, outside_of(attributes),
                   attributes.flag("align_corners") ? Sample::Units::between_centers
                                                    : Sample::Units::between_edges};
  const auto sample = [&](const View& source) {
    return image::sample(lowering, how, source, points);
  };
  const auto interpolate = [&](const View& part) {
    const View wide = cast_view(recorder, part, image::summing_type(part.type));
    return image::narrow(recorder, sample(wide), part.type, image::Rounding::toward_zero);
  };
  const View result = interpolation == Interpolation::nearest
                          ? sample(image)
                          : image::for_each_part(recorder, image, interpolate);
  Shape shape = grid.shape;
  shape.back() = image.extent(-1);
  lowering.results = {unpermute(recorder.reshape(result, shape), order)};
}

void affine_grid_shape(Inference& inference) {
  const std::optional<Dims> size = inference.sizes(1);
  if (!size) {
    return;
  }
  const int64_t axes = std::ssize(*size) - 2;
  if (axes != 2 && axes != 3) {
    reject("its size is {}; it must be that of a 2-D or 3-D image", to_string(*size));
  }
  expect_shape(inference, 0, "theta", {size->front(), axes, axes + 1});
  Dims shape = {inference.shape(0)[0]};
  for (const Dim& length : std::span(*size).subspan(2)) {
    shape.push_back(length.is_constant() || length.is_nonnegative() ? length : Dim::unknown_size());
  }
  shape.emplace_back(axes);
  inference.set_shape(std::move(shape));
}

/// The centres of an axis' pixels, between -1 and 1.
CountedVector<double> unit_positions(int64_t count, bool aligns_corners) {
  const int64_t steps = std::max<int64_t>(aligns_corners ? count - 1 : count, 1);
  CountedVector<double> positions(count);
  for (int64_t index = 0; index < count; ++index) {
    positions[index] = static_cast<double>(2 * index + 1 - count) / static_cast<double>(steps);
  }
  return positions;
}

/// It works as [batch, coordinate, spatial...], where the rows are long.
void lower_affine_grid(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const int64_t rank = std::ssize(shape);
  const int64_t axes = rank - 2;
  const ElementType type = image::summing_type(lowering.output_type());
  const View theta = cast_view(recorder, lowering.input(0), type);
  Shape column = {shape[0], axes};
  column.resize(rank, 1);
  std::vector<View> inputs = {recorder.reshape(slice(theta, 2, axes, 1), column)};
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t count = shape[axis + 1];
    const auto positions = unit_positions(count, lowering.attributes().flag("align_corners"));
    const View table = recorder.constant(make_tensor(type, {count}, positions));
    inputs.push_back(image::along_axis(table, axis + 2, rank));
    inputs.push_back(recorder.reshape(slice(theta, 2, axes - 1 - axis, 1), column));
  }
  const View grid = recorder.map(inputs, [&](std::span<const Term> x) {
    Term sum = x[0];
    for (size_t next = 1; next < x.size(); next += 2) {
      sum = sum + x[next] * x[next + 1];
    }
    return cast(sum, lowering.output_type());
  });
  lowering.results = {permute(grid, channels_last_order(rank))};
}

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

constexpr auto operators = std::to_array<Operator>({
    {.name = "GridSample",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "align_corners mode padding_mode",
     .import = import_grid_sample,
     .type = grid_sample_type,
     .shape = grid_sample_shape,
     .lower = lower_grid_sample},
    {.name = "AffineGrid",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "align_corners",
     .accepts = Accepts::floats,
     .shape_inputs = 0b10,
     .shape = affine_grid_shape,
     .lower = lower_affine_grid},
    {.name = "DeformConv",
     .min_inputs = 3,
     .max_inputs = 5,
     .attributes = "dilations group kernel_shape offset_group pads strides",
     .accepts = Accepts::floats,
     .type = common_type,
     .shape = deform_conv_shape,
     .lower = lower_deform_conv},
});

}  // namespace

std::span<const Operator> grid_sample_operators() {
  return operators;
}

}  // namespace tenon
