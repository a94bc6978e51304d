// Resize, and Upsample, which expands into it. Every mode is separable, so the axes are resized one
// after another, each by a table of taps that is worked out while lowering.

#include <cmath>

#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/image/resize_taps.h"

namespace tenon {
namespace {

using image::choice_of;
using image::Ratio;
using image::ResizedAxis;
using image::ResizeMethod;

constexpr size_t roi_input = 1;
constexpr size_t scales_input = 2;
constexpr size_t sizes_input = 3;
/// ResizeGradient has Resize's inputs, and then this.
constexpr size_t gradient_input = 4;
constexpr std::string_view mapping_attribute = "coordinate_transformation_mode";
constexpr std::string_view old_rounding_attribute = "old_rounding";

enum class Aspect : std::uint8_t { stretch, not_larger, not_smaller };

Aspect aspect_of(const Attributes& attributes) {
  return static_cast<Aspect>(
      choice_of(attributes, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
}

ResizeMethod method_of(const Attributes& attributes) {
  const size_t interpolation = choice_of(attributes, "mode", {"nearest", "linear", "cubic"});
  const size_t mapping =
      choice_of(attributes, mapping_attribute,
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const size_t nearest = choice_of(attributes, "nearest_mode",
                                   {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  return {static_cast<Interpolation>(interpolation),
          static_cast<ResizeMethod::Mapping>(mapping),
          attributes.flag(old_rounding_attribute) ? ResizeMethod::Nearest::by_direction
                                                  : static_cast<ResizeMethod::Nearest>(nearest),
          attributes.real("cubic_coeff_a", -0.75F),
          attributes.flag("antialias"),
          attributes.flag("exclude_outside")};
}

/// The small fraction that a float32 scale stands for, if there is one. The float nearest to 0.7 is
/// less than that, and yet whoever wrote it wants 7 pixels from 10.
std::optional<Ratio> as_fraction(float scale) {
  constexpr int max_denominator = 128;
  for (int denominator = 1; denominator <= max_denominator; ++denominator) {
    const Ratio ratio{std::round(double{scale} * denominator), static_cast<double>(denominator)};
    if (static_cast<float>(ratio.value()) == scale) {
      return ratio;
    }
  }
  return std::nullopt;
}

Dim scaled_size(const Dim& size, float scale) {
  constexpr float max_scale = 1 << 30;
  if (std::isnan(scale) || scale <= 0 || scale > max_scale) {
    reject("a scale is {}; it must be above 0 and at most {}", scale, max_scale);
  }
  if (const std::optional<Ratio> ratio = as_fraction(scale); ratio && ratio->value() == scale) {
    return floor_div(size * static_cast<int64_t>(ratio->numerator),
                     static_cast<int64_t>(ratio->denominator));
  }
  if (!size.is_constant()) {
    return Dim::unknown_size();
  }
  // In float32, as exporters work it out for the layers that follow.
  return static_cast<int64_t>(std::min(static_cast<float>(size.value()) * scale, 1e18F));
}

/// Opset 11 had no way to leave an input out but to give an empty one.
bool is_given(const Inference& inference, size_t input) {
  return inference.has(input) && product(inference.shape(input)) != 0;
}

Integers axes_of(const Inference& inference) {
  Integers axes = inference.attributes.integers("axes", row_major_order(inference.rank(0)));
  mark_axes(axes, inference.rank(0));
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, inference.rank(0));
  }
  return axes;
}

/// The one scale that all the axes get when the aspect ratio is kept.
Ratio common_scale(Aspect aspect, const Integers& inputs, const Integers& asked) {
  Ratio best;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index] < 1 || asked[index] < 0) {
      reject("cannot keep the aspect ratio from {} to {}", to_string(inputs), to_string(asked));
    }
    const Ratio ratio{static_cast<double>(asked[index]), static_cast<double>(inputs[index])};
    if (index == 0 || (ratio.value() < best.value()) == (aspect == Aspect::not_larger)) {
      best = ratio;
    }
  }
  return best;
}

Dims input_sizes(const Inference& inference, const Integers& axes) {
  Dims sizes;
  for (const int64_t axis : axes) {
    sizes.push_back(inference.shape(0)[axis]);
  }
  return sizes;
}

/// The new sizes of `axes`, if anything is known of them.
std::optional<Dims> resized_sizes(const Inference& inference, const Integers& axes) {
  Dims sizes = input_sizes(inference, axes);
  if (!is_given(inference, sizes_input)) {
    const std::optional<Tensor>& scales = inference.input(scales_input).constant;
    if (!scales) {
      return std::nullopt;
    }
    std::ranges::transform(sizes, elements_of<double>(*scales), sizes.begin(), scaled_size);
    return sizes;
  }
  const Aspect aspect = aspect_of(inference.attributes);
  if (aspect == Aspect::stretch) {
    return inference.sizes(sizes_input);
  }
  const std::optional<Integers> inputs = as_constants(sizes);
  const std::optional<Integers> asked = inference.integers(sizes_input);
  if (!inputs || !asked) {
    return std::nullopt;
  }
  const Ratio scale = common_scale(aspect, *inputs, *asked);
  for (Dim& size : sizes) {
    const double exact = static_cast<double>(size.value()) * scale.numerator / scale.denominator;
    size = static_cast<int64_t>(std::min(exact + 0.5, 1e18));
  }
  return sizes;
}

ElementType resize_type(const Inference& inference) {
  const ElementType type = inference.input(0).type;
  const bool is_nearest = method_of(inference.attributes).interpolation == Interpolation::nearest;
  if (type == ElementType::string && !is_nearest) {
    reject("strings can be resized only in the mode \"nearest\"");
  }
  for (const size_t input : {roi_input, scales_input}) {
    if (inference.has(input) && !is_float(inference.input(input).type)) {
      reject("input {} must hold floats, and is {}", input, inference.input(input).description());
    }
  }
  return type;
}

void resize_shape(Inference& inference) {
  const Integers axes = axes_of(inference);
  const bool by_scales = is_given(inference, scales_input);
  const bool by_sizes = is_given(inference, sizes_input);
  if (by_scales == by_sizes) {
    const bool may_be_empty = by_scales && !(inference.input(scales_input).fixed_shape() &&
                                             inference.input(sizes_input).fixed_shape());
    // As in ONNX Runtime, a model whose scales are an empty input loads, and fails when it runs.
    const bool is_fed = inference.has(scales_input) && !inference.input(scales_input).constant;
    if (may_be_empty || (!by_scales && is_fed)) {
      return;
    }
    reject("it needs either scales or sizes, and not both");
  }
  expect_shape(inference, by_sizes ? sizes_input : scales_input, by_sizes ? "sizes" : "scales",
               {std::ssize(axes)});
  if (is_given(inference, roi_input)) {
    expect_shape(inference, roi_input, "roi", {2 * std::ssize(axes)});
  }
  const std::optional<Dims> sizes = resized_sizes(inference, axes);
  Dims shape = inference.shape(0);
  for (size_t index = 0; index < axes.size(); ++index) {
    const Dim size = sizes ? (*sizes)[index] : Dim::unknown_size();
    if (size.is_constant() && (size.value() < 0 || (size != 0 && shape[axes[index]] == 0))) {
      reject("cannot resize axis {} of {} to {}", axes[index], inference.input(0).description(),
             size.value());
    }
    shape[axes[index]] = size.is_nonnegative() ? size : Dim::unknown_size();
  }
  inference.set_shape(std::move(shape));
}

std::vector<double> reals_of(const Inference& facts, size_t input) {
  return is_given(facts, input) ? elements_of<double>(facts.input(input).constant.value())
                                : std::vector<double>();
}

/// The axes that may change, each with its number.
std::vector<std::pair<int64_t, ResizedAxis>> resized_axes(const Lowering& lowering,
                                                          const Shape& result) {
  const Integers axes = axes_of(lowering.facts);
  const Integers inputs = as_constants(input_sizes(lowering.facts, axes)).value();
  const std::vector<double> roi = reals_of(lowering.facts, roi_input);
  const std::vector<double> scales = reals_of(lowering.facts, scales_input);
  const Aspect aspect = aspect_of(lowering.attributes());
  std::vector<std::pair<int64_t, ResizedAxis>> resized;
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis axis{inputs[index], result[axes[index]]};
    axis.scale = {static_cast<double>(axis.output), static_cast<double>(axis.input)};
    if (scales.empty() && aspect != Aspect::stretch) {
      axis.scale = common_scale(aspect, inputs, lowering.integers(sizes_input));
    } else if (!scales.empty() && static_cast<float>(axis.scale.value()) != scales[index]) {
      axis.scale = as_fraction(static_cast<float>(scales[index])).value_or(Ratio{scales[index]});
    }
    if (!roi.empty()) {
      axis.start = roi[index];
      axis.end = roi[axes.size() + index];
    }
    if (axis.scale.value() != 1 || axis.start != 0 || axis.end != 1) {
      resized.emplace_back(axes[index], axis);
    }
  }
  return resized;
}

/// A gather moves whole runs quickly and single elements slowly, so an axis that lies near the end
/// in memory is first transposed to the front.
View with_long_runs(Recorder& recorder, const View& data, int64_t axis) {
  constexpr int64_t short_run = 8;
  AxisOrder order = memory_order(data);
  const auto place = std::ranges::find(order, axis);
  int64_t run = 1;
  for (auto faster = place + 1; faster != order.end(); ++faster) {
    run *= data.shape[*faster];
  }
  if (recorder.capabilities().takes_columns || run > 1 ||
      data.size() / data.shape[axis] < short_run) {
    return data;
  }
  std::rotate(order.begin(), place, place + 1);
  return recorder.dense(data, order);
}

/// The result keeps the memory order of the data.
View interpolate_in_one_step(Recorder& recorder, const View& data, int64_t axis,
                             const View& indices, const View& weights, ElementType type) {
  const AxisOrder order = memory_order(data);
  const View source = permute(recorder.dense(data, order), order);
  const int64_t place = std::ranges::find(order, axis) - order.begin();
  const int64_t outer = element_count(std::span(source.shape).first(place));
  const int64_t inner = element_count(std::span(source.shape).subspan(place + 1));
  Shape shape = data.shape;
  shape[axis] = indices.shape[1];
  View result = recorder.allocate(type, shape, order);
  recorder.emit(Interpolate{},
                {reinterpret(source, {outer, data.shape[axis], inner}), indices, weights},
                reinterpret(result, {outer, shape[axis], inner}));
  return result;
}

/// Whether the taps repeat each of `length` elements equally often.
bool only_repeats(const image::ResizeTaps& taps, int64_t length) {
  const int64_t size = std::ssize(taps.extrapolated);
  int64_t position = 0;
  return taps.count == 1 && length > 0 && size > 0 && size % length == 0 &&
         std::ranges::all_of(taps.indices,
                             [&](int64_t index) { return index == position++ / (size / length); });
}

/// If the taps only take every n-th element, n. Otherwise 0.
int64_t even_step(const image::ResizeTaps& taps) {
  const auto& indices = taps.indices;
  const int64_t step = taps.count == 1 && indices.size() > 1 ? indices[1] - indices[0] : 0;
  const auto is_uneven = [=](int64_t one, int64_t next) { return next - one != step; };
  return std::ranges::adjacent_find(indices, is_uneven) == indices.end() ? step : 0;
}

/// A copy from a broadcast, which the step that reads it may take in.
View repeat_along(Recorder& recorder, View data, int64_t axis, int64_t size) {
  const int64_t times = size / data.shape[axis];
  Shape shape = data.shape;
  shape[axis] = size;
  View result = recorder.allocate(data.type, shape, memory_order(data));
  View target = slice(result, axis, 0, data.shape[axis], times);
  target.shape.push_back(times);
  target.strides.push_back(result.strides[axis]);
  data.shape.push_back(times);
  data.strides.push_back(0);
  recorder.copy(data, target);
  return result;
}

/// Its Interpolate reads and writes the half types too, so that no step only converts.
bool interpolates_halves(const Recorder& recorder) {
  return recorder.capabilities().has_interpolate && recorder.capabilities().fuses_regions;
}

/// The result may have the type `wanted`, or else that of the data.
View resize_axis(const Lowering& lowering, const View& data, int64_t axis,
                 const image::ResizeTaps& taps, ElementType wanted) {
  Recorder& recorder = lowering.recorder;
  const int64_t size = std::ssize(taps.extrapolated);
  if (only_repeats(taps, data.shape[axis])) {
    return repeat_along(recorder, data, axis, size);
  }
  if (const int64_t step = even_step(taps); step > 0 && recorder.capabilities().takes_columns) {
    return slice(data, axis, taps.indices[0], size, step);
  }
  const View indices =
      recorder.constant(make_tensor(ElementType::int64, {taps.count, size}, taps.indices));
  if (taps.count == 1) {
    return image::take(recorder, with_long_runs(recorder, data, axis), axis,
                       reinterpret(indices, {size}));
  }
  const View weights =
      recorder.constant(make_tensor(image::summing_type(data.type), indices.shape, taps.weights));
  if (recorder.capabilities().has_interpolate && weights.type == ElementType::float32) {
    return interpolate_in_one_step(recorder, data, axis, indices, weights, wanted);
  }
  return image::interpolate(lowering, with_long_runs(recorder, data, axis), axis, indices, weights,
                            std::ranges::count(taps.weights, 0) > 0);
}

void lower_resize(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const ResizeMethod method = method_of(lowering.attributes());
  const View input = lowering.input(0);
  // The axis that is dearest to resize, the fastest in memory, meets the least data.
  std::vector<std::pair<int64_t, ResizedAxis>> axes =
      resized_axes(lowering, lowering.output_shape());
  std::ranges::sort(axes, {}, [&](const auto& entry) {
    const bool grows = entry.second.output > entry.second.input;
    return std::pair(grows, std::abs(input.strides[entry.first]) * (grows ? 1 : -1));
  });
  std::vector<image::ResizeTaps> tables;
  tables.reserve(axes.size());
  for (const auto& [number, axis] : axes) {
    tables.push_back(image::resize_taps(method, axis));
  }
  const bool keeps_halves = is_half(input.type) && interpolates_halves(recorder);
  const auto resize = [&](View data) {
    const AxisOrder order = memory_order(data);
    for (size_t index = 0; index < axes.size(); ++index) {
      data =
          index == 0 || recorder.capabilities().takes_columns ? data : recorder.dense(data, order);
      const bool narrows = keeps_halves && index + 1 == axes.size();
      data = resize_axis(lowering, data, axes[index].first, tables[index],
                         narrows ? input.type : ElementType::float32);
    }
    return data;
  };
  const auto interpolate = [&](const View& part) {
    const View wide =
        keeps_halves ? part : cast_view(recorder, part, image::summing_type(part.type));
    return image::narrow(recorder, resize(wide), part.type, image::Rounding::nearest);
  };
  const bool only_moves = method.interpolation == Interpolation::nearest || axes.empty();
  View result = only_moves ? resize(input) : image::for_each_part(recorder, input, interpolate);

  const double fill = lowering.attributes().real("extrapolation_value", 0);
  for (size_t index = 0; index < axes.size(); ++index) {
    const auto& marks = tables[index].extrapolated;
    if (std::ranges::count(marks, 1) > 0) {
      const View mask =
          recorder.constant(make_tensor(ElementType::boolean, {std::ssize(marks)}, marks));
      result = lowering.call("Where", {image::along_axis(mask, axes[index].first, result.rank()),
                                       image::scalar(recorder, result.type, fill), result});
    }
  }
  lowering.results = {result};
}

void resize_gradient(Backward& backward) {
  std::vector<Value*> inputs = backward.node.inputs;
  inputs.resize(gradient_input);
  inputs[0] = backward.zeros_like(inputs[0]);
  inputs.push_back(backward.gradient());
  backward.results[0] = backward.add("ResizeGradient", inputs, backward.attributes());
}

void lower_resize_gradient(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View gradient = lowering.input(gradient_input);
  if (gradient.size() == 0) {
    lowering.results = {uniform_view(recorder, gradient.type, lowering.output_shape(), 0)};
    return;
  }
  const ResizeMethod method = method_of(lowering.attributes());
  View sums = cast_view(recorder, gradient, image::summing_type(gradient.type));
  for (const auto& [number, axis] : resized_axes(lowering, gradient.shape)) {
    sums = resize_axis(lowering, sums, number,
                       image::reversed(image::resize_taps(method, axis), axis.input), sums.type);
  }
  lowering.results = {cast_view(recorder, sums, gradient.type)};
}

/// Before opset 11 there was one way to map coordinates, and the scales were the second input.
void import_scaling(Import& node) {
  Attributes& attributes = node.attributes;
  Value* scales = node.input(1);
  if (attributes.has("scales")) {
    const auto& values = attributes.required<std::vector<float>>("scales");
    scales = node.builder.constant(Tensor::from({std::ssize(values)}, values));
  } else if (attributes.has("width_scale")) {
    scales = node.builder.constant(
        Tensor::from<float>({4}, {1, 1, attributes.required<float>("height_scale"),
                                  attributes.required<float>("width_scale")}));
  }
  const std::string mode = attributes.text("mode", "nearest");
  node.results = {node.builder.add("Resize", {node.inputs[0], nullptr, scales},
                                   {{"mode", mode == "bilinear" ? std::string("linear") : mode},
                                    {std::string(mapping_attribute), std::string("asymmetric")},
                                    {std::string(old_rounding_attribute), int64_t{1}}})};
}

void import_resize(Import& node) {
  if (node.opset < 11) {
    import_scaling(node);
  } else if (node.attributes.text(mapping_attribute, "") != "tf_crop_and_resize") {
    // It has no effect then, and must not tie plans to its values.
    node.set_input(roi_input, nullptr);
  }
}

/// Only a crop has places that lie outside the image, and are filled.
void note_nearest(const Node& node, Traits& traits) {
  if (node.attributes.text("mode", "nearest") == "nearest" &&
      node.attributes.text(mapping_attribute, "") != "tf_crop_and_resize") {
    traits.moved_inputs = InputSet::only(0);
  }
}

}  // namespace

constexpr auto resize_table = std::to_array<Operator>({
    {.name = "Resize",
     .max_inputs = 4,
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     .shape_inputs = 0b1110,
     .traits = {.role = Role::arithmetic,
                .widening = Widening::in_chain,
                .exact_inputs = InputSet::from(1),
                .float32_inputs = InputSet::from(1)},
     .import = import_resize,
     .type = resize_type,
     .shape = resize_shape,
     .lower = lower_resize,
     .gradient = resize_gradient,
     .refine_traits = note_nearest},
    {.name = "ResizeGradient",
     .shape_inputs = 0b1110,
     .internal = true,
     .shape = same_shape,
     .lower = lower_resize_gradient},
    {.name = "Upsample",
     .max_inputs = 2,
     .attributes = "height_scale mode scales width_scale",
     .traits = {.float32_inputs = InputSet::from(1)},
     .import = import_scaling},
});
extern constexpr OperatorTable resize_operators = resize_table;

}  // namespace tenon
