// GridSample, and AffineGrid, which makes its points.

#include "ops/conv/sliding_window.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/image/resampling.h"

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

}  // namespace

constexpr auto grid_sample_table = std::to_array<Operator>({
    {.name = "GridSample",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "align_corners mode padding_mode",
     .traits = {.exact_inputs = InputSet::from(1)},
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
     .traits = {.exact_inputs = InputSet::from(0)},
     .shape = affine_grid_shape,
     .lower = lower_affine_grid},
});
extern constexpr OperatorTable grid_sample_operators = grid_sample_table;

}  // namespace tenon
