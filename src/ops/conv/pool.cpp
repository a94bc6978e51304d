// Pooling. Like Conv, it works channels-last.

#include <cmath>

#include "ops/autodiff/backward.h"
#include "ops/conv/conv.h"
#include "ops/conv/sliding_window.h"
#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"
#include "primitives/window.h"

namespace tenon {
namespace {

/// With `count_include_pad`, the standard divides by the whole window, even where `ceil_mode` lets
/// it overhang the padding. PyTorch leaves the overhang out, and exports its pools unchanged. So
/// its rule holds for every pool that it can write, those without dilation, and the standard's
/// holds for the rest.
bool counts_overhang(const Attributes& attributes, const Window& window) {
  const auto is_dilated = [](const WindowAxis& axis) { return axis.span() > axis.size; };
  return attributes.flag("count_include_pad") &&
         (attributes.flag(counts_overhang_attribute) || std::ranges::any_of(window, is_dilated));
}

/// Without the taps that lie beyond the padded image wherever the window stands.
Window trimmed_window(const Attributes& attributes, const Shape& image) {
  Window window = window_of(attributes, image, attributes.required<Integers>("kernel_shape"));
  if (counts_overhang(attributes, window)) {
    return window;
  }
  for (size_t axis = 0; axis < window.size(); ++axis) {
    WindowAxis& along = window[axis];
    const int64_t padded = image[axis + 2] + along.pad_begin + along.pad_end;
    along.size = std::clamp<int64_t>(ceil_div(padded, along.dilation), 1, along.size);
  }
  return window;
}

/// The kernels walk a whole window, padding and all. No weights bound its size, as a filter's do.
void require_sane_window(const Attributes& attributes, const Dims& image) {
  constexpr int64_t always_allowed = 1 << 16;
  constexpr int64_t max_ratio = 16;
  Dims sizes = image;
  sizes[0] = 1;
  sizes[1] = 1;
  const std::optional<Shape> plane = as_constants(sizes);
  if (!plane) {
    return;
  }
  Shape kernel;
  for (const WindowAxis& along : trimmed_window(attributes, *plane)) {
    kernel.push_back(along.size);
  }
  const int64_t taps = element_count(kernel);
  if (taps > always_allowed && taps / max_ratio > element_count(*plane)) {
    reject("a window of {} is too large for its input {}", to_string(kernel), to_string(image));
  }
}

void pool_shape(Inference& inference) {
  require_image(inference);
  const Dims& image = inference.shape(0);
  const auto& kernel = inference.attributes.required<Integers>("kernel_shape");
  const Dims shape =
      windowed_shape(inference.attributes, image, kernel, image[1], Overhang::allowed);
  require_sane_window(inference.attributes, image);
  inference.set_shape(shape);
  inference.set_shape(shape, 1);
}

Window pool_window(const Lowering& lowering) {
  return trimmed_window(lowering.attributes(), lowering.facts.input(0).fixed_shape().value());
}

/// The same, with more padding where `ceil_mode` lets the last window overhang it.
Window covering_window(const Lowering& lowering, const Shape& shape) {
  Window window = pool_window(lowering);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    WindowAxis& along = window[axis];
    const int64_t reach = (shape[axis + 2] - 1) * along.stride + along.span() - along.pad_begin;
    along.pad_end = std::max(along.pad_end, reach - lowering.facts.shape(0)[axis + 2].value());
  }
  return window;
}

Window covering_window(const Lowering& lowering) {
  return covering_window(lowering, lowering.output_shape());
}

View pool(const Lowering& lowering, const View& image, Pool::Kind kind, Window window) {
  Recorder& recorder = lowering.recorder;
  // A back end that generates kernels has them for bytes too.
  const AxisOrder order = channels_last_order(image.rank());
  // On a CPU only long rows repay their start.
  constexpr int64_t long_row = 192;
  if ((recorder.capabilities().fuses_regions || image.extent(-1) >= long_row) &&
      image.is_row_major() && !permute(image, order).is_row_major()) {
    // Each plane is an image of one channel, so nothing is transposed.
    const auto as_planes = [](const View& view) {
      Shape shape(view.shape.begin() + 1, view.shape.end());
      shape[0] *= view.shape[0];
      shape.push_back(1);
      return reinterpret(view, shape);
    };
    const View planes = recorder.allocate(image.type, lowering.output_shape());
    recorder.emit(Pool{kind, std::move(window)}, {as_planes(image)}, as_planes(planes));
    return planes;
  }
  const View source = permute(recorder.dense(image, order), order);
  const View result = recorder.allocate(image.type, lowering.output_shape(), order);
  recorder.emit(Pool{kind, std::move(window)}, {source}, permute(result, order));
  return result;
}

View under_windows(const Lowering& lowering, const View& image, double fill) {
  return image::under_windows(lowering.recorder, image, covering_window(lowering),
                              lowering.output_shape(), fill);
}

/// A row-major place in `plane` as a column-major one.
Term to_column_major(Term place, const Shape& plane) {
  Term result = place.constant(0);
  for (size_t axis = plane.size(); axis > 0; --axis) {
    const Term length = place.constant(static_cast<double>(plane[axis - 1]));
    const Term rest = place / length;
    result = result * length + (place - rest * length);
    place = rest;
  }
  return result;
}

/// For each window, the least place that holds its maximum, or -1 if it lies wholly in the padding.
View indices_of_maxima(const Lowering& lowering, const View& image, const View& maxima) {
  Recorder& recorder = lowering.recorder;
  const Shape plane(image.shape.begin() + 2, image.shape.end());
  const auto pixels = static_cast<double>(element_count(plane));
  Shape one_plane = image.shape;
  one_plane[0] = 1;
  one_plane[1] = 1;
  // Places are floats here, for which the kernels are quick.
  const ElementType type = pixels < 1 << 24 ? ElementType::float32 : ElementType::float64;
  const View places =
      reinterpret(cast_view(recorder, recorder.iota(element_count(plane)), type), one_plane);
  const View values = under_windows(lowering, image, 0);
  const View candidates = recorder.map(
      {values, under_windows(lowering, places, pixels), maxima}, [&](std::span<const Term> x) {
        const Term value = cast(x[0], image::summing_type(image.type));
        const Term if_equal = select(apply(Opcode::equal, value, cast(x[2], value.type())), x[1],
                                     x[1].constant(pixels));
        return select(apply(Opcode::equal, value, value), if_equal, x[1]);
      });
  const AxisOrder taps = row_major_order(std::ssize(plane));
  AxisOrder order = taps;
  for (const int64_t axis : channels_last_order(image.rank())) {
    order.push_back(axis + std::ssize(taps));
  }
  const View first = lowering.call("ReduceMin", {recorder.dense(candidates, order), taps},
                                   {{"keepdims", int64_t{0}}});
  Shape by_plane(image.rank(), 1);
  by_plane[0] = image.shape[0];
  by_plane[1] = image.shape[1];
  const View planes = reinterpret(recorder.iota(element_count(by_plane)), by_plane);
  const bool by_columns = lowering.attributes().flag("storage_order");
  return recorder.map({first, planes}, [&](std::span<const Term> x) {
    const Term place = cast(x[0], ElementType::int64);
    const Term index = x[1] * pixels + (by_columns ? to_column_major(place, plane) : place);
    return select(x[0] < pixels, index, index.constant(-1));
  });
}

void max_pool_types(Inference& inference) {
  inference.set_type(inference.input(0).type);
  inference.set_type(ElementType::int64, 1);
}

void lower_max_pool(Lowering& lowering) {
  const View image = lowering.input(0);
  const View maxima = pool(lowering, image, Pool::Kind::maximum, pool_window(lowering));
  lowering.results = {maxima};
  if (lowering.facts.outputs.size() > 1) {
    const View source = lowering.recorder.dense(image, channels_last_order(image.rank()));
    lowering.results.push_back(indices_of_maxima(lowering, source, maxima));
  }
}

void max_pool_gradient(Backward& backward) {
  Attributes attributes = backward.attributes();
  attributes.erase("storage_order");
  backward.results[0] =
      backward.add("MaxPoolGradient", {backward.input(0), backward.gradient()}, attributes);
}

void lower_max_pool_gradient(Lowering& lowering) {
  lowering.results = {differentiate_window(lowering, MaxPoolGradient{pool_window(lowering)},
                                           lowering.input(1),
                                           channels_last_order(lowering.facts.rank(0)))};
}

/// Each window takes back what it gave to its largest element.
void max_pool_second_gradient(Backward& backward) {
  Builder& builder = backward.builder;
  Value* places =
      builder.add_node(*find_operator("MaxPool"), {backward.input(0)}, backward.attributes(), 2)
          .outputs[1];
  Value* taken = backward.add(
      "Gather", {backward.add("Reshape", {backward.gradient(), builder.integers({-1})}), places});
  Value* is_padding = backward.add("Less", {places, backward.number(0, places)});
  backward.results[1] = backward.add("Where", {is_padding, backward.number(0, taken), taken});
}

void lower_average_pool(Lowering& lowering) {
  const bool counts_padding = lowering.attributes().flag("count_include_pad");
  const Window window = pool_window(lowering);
  lowering.results = {
      pool(lowering, lowering.input(0),
           counts_padding ? Pool::Kind::average_with_padding : Pool::Kind::average,
           counts_overhang(lowering.attributes(), window) ? covering_window(lowering) : window)};
}

void average_pool_gradient(Backward& backward) {
  backward.results[0] = backward.add("AveragePoolGradient",
                                     {backward.zeros_like(backward.input(0)), backward.gradient()},
                                     backward.attributes());
}

/// The first input gives the image's shape. The pool is a depthwise convolution by ones, divided by
/// a count, and pooling an image of ones in two ways tells that count.
void lower_average_pool_gradient(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View gradient = lowering.input(1);
  const Window window = covering_window(lowering, gradient.shape);
  const ElementType type = working_type(gradient.type);
  Shape plane = lowering.output_shape();
  Shape filters = {plane[1], 1};
  for (const WindowAxis& axis : window) {
    filters.push_back(axis.size);
  }
  plane[0] = 1;
  plane[1] = 1;
  const View ones = uniform_view(recorder, type, plane, 1);
  const View means = lowering.call("AveragePool", {ones}, lowering.attributes());
  const View inside = recorder.allocate(type, means.shape, channels_last_order(means.rank()));
  const auto channels_last = [&](const View& view) {
    return permute(view, channels_last_order(view.rank()));
  };
  recorder.emit(Pool{Pool::Kind::average_with_padding, window},
                {recorder.dense(channels_last(ones))}, channels_last(inside));
  const View shares = recorder.map({gradient, means, inside}, [&](std::span<const Term> x) {
    const Term share =
        to_working_type(x[0]) * x[1] / (x[2] * static_cast<double>(tap_count(window)));
    const Term zero = share.constant(0);
    return cast(select(zero < x[2], share, zero), gradient.type);
  });
  lowering.results = {convolve_backwards(
      lowering, shares, uniform_view(recorder, gradient.type, filters, 1), window, filters[0])};
}

/// Opset 1 gave the norm's order as a float, and later ones as an integer.
void import_lp_pool(Import& node) {
  const float order = node.opset < 2 ? node.attributes.real("p", 2)
                                     : static_cast<float>(node.attributes.integer("p", 2));
  if (std::isnan(order) || order <= 0) {
    reject("p is {}; it must be positive", order);
  }
  node.attributes.set("p", order);
}

/// (count * mean(|x|^p))^(1/p).
void lower_lp(Lowering& lowering, int64_t count, FunctionRef<View(const View&)> mean) {
  Recorder& recorder = lowering.recorder;
  const double order = lowering.attributes().required<float>("p");
  const auto raise = [](Term base, double exponent) {
    if (exponent == 1 || exponent == 2) {
      return exponent == 1 ? base : base * base;
    }
    return exponent == 0.5 ? apply(Opcode::sqrt, base)
                           : apply(Opcode::power, base, base.constant(exponent));
  };
  const ElementType type = lowering.output_type();
  const View powers = recorder.map({lowering.input(0)}, [&](std::span<const Term> x) {
    return raise(apply(Opcode::abs, cast(x[0], image::summing_type(type))), order);
  });
  lowering.results = {recorder.map({mean(powers)}, [&](std::span<const Term> x) {
    return cast(raise(x[0] * static_cast<double>(count), 1 / order), type);
  })};
}

void lower_lp_pool(Lowering& lowering) {
  const Window window = covering_window(lowering);
  lower_lp(lowering, tap_count(window), [&](const View& powers) {
    return pool(lowering, powers, Pool::Kind::average_with_padding, window);
  });
}

void global_pool_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    shape[axis] = 1;
  }
  inference.set_shape(std::move(shape));
}

void lower_global_lp_pool(Lowering& lowering) {
  lower_lp(lowering, 1, [&](const View& powers) {
    Integers axes = row_major_order(powers.rank());
    std::erase_if(axes, [](int64_t axis) { return axis < 2; });
    return lowering.call("ReduceSum", {powers, axes}, {{"noop_with_empty_axes", int64_t{1}}});
  });
}

void reduce_over_space(Import& node, std::string_view reduction) {
  Value* image = node.inputs[0];
  node.results = {node.builder.add(reduction, {image, node.builder.axes_from(2, image)},
                                   {{"noop_with_empty_axes", int64_t{1}}})};
}

}  // namespace

constexpr auto pool_table = std::to_array<Operator>({
    {.name = "MaxPool",
     .max_outputs = 2,
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     .accepts = Accepts::numbers,
     .traits = {.role = Role::movement, .widening = Widening::always},
     .import = [](Import& node) { node.output_count = std::max<size_t>(node.outputs_read, 1); },
     .types = max_pool_types,
     .shape = pool_shape,
     .lower = lower_max_pool,
     .gradient = max_pool_gradient},
    {.name = "MaxPoolGradient",
     .internal = true,
     .shape = same_shape,
     .lower = lower_max_pool_gradient,
     .gradient = max_pool_second_gradient},
    {.name = "AveragePool",
     .attributes = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     .accepts = Accepts::floats,
     .traits = {.role = Role::arithmetic, .widening = Widening::always},
     .shape = pool_shape,
     .lower = lower_average_pool,
     .gradient = average_pool_gradient},
    {.name = "AveragePoolGradient",
     .internal = true,
     .shape = same_shape,
     .lower = lower_average_pool_gradient},
    {.name = "LpPool",
     .attributes = "auto_pad ceil_mode dilations kernel_shape p pads strides",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::grows},
     .import = import_lp_pool,
     .shape = pool_shape,
     .lower = lower_lp_pool},
    {.name = "GlobalAveragePool",
     .import = [](Import& node) { reduce_over_space(node, "ReduceMean"); }},
    {.name = "GlobalMaxPool", .import = [](Import& node) { reduce_over_space(node, "ReduceMax"); }},
    {.name = "GlobalLpPool",
     .attributes = "p",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::grows},
     .import = import_lp_pool,
     .shape = global_pool_shape,
     .lower = lower_global_lp_pool},
});
extern constexpr OperatorTable pool_operators = pool_table;

}  // namespace tenon
