// ConvTranspose, as a convolution. With a stride of s, output position q * s + r meets only the
// taps r, r + s, r + 2 * s and so on, at the inputs q, q - 1, q - 2. So each of the s phases r is a
// plain convolution with a short filter. One Conv computes all the phases as channels, and since it
// works channels-last, its result along one spatial axis is already interleaved.

#include "ops/core/backward.h"
#include "ops/core/expectations.h"
#include "ops/core/image_views.h"
#include "ops/core/sliding_window.h"

namespace tenon {
namespace {

/// After import, input 1 holds the phases' filters and this one the shape of the file's.
constexpr size_t filter_shape_input = 3;

/// The window's sizes and steps, and the padding that the file spells out.
Window stated_window(Attributes attributes, const Integers& filter_shape) {
  if (attributes.text("auto_pad", "").starts_with("SAME_")) {
    attributes.set("auto_pad", std::string("VALID"));
  }
  const Integers kernel(filter_shape.begin() + 2, filter_shape.end());
  if (attributes.integers("kernel_shape", kernel) != kernel) {
    reject("kernel_shape does not match filters of shape {}", to_string(filter_shape));
  }
  return window_of(attributes, filter_shape, kernel);
}

/// The window of one phase. With a stride, a dilation is spelled out as zeros between the taps.
WindowAxis phase_window(const WindowAxis& axis) {
  if (axis.stride == 1) {
    return {.size = axis.size, .dilation = axis.dilation};
  }
  return {.size = ceil_div(axis.span(), axis.stride)};
}

int64_t groups_of(const Attributes& attributes, const Shape& filter_shape) {
  const int64_t groups = attributes.integer("group", 1);
  if (filter_shape.size() < 3 || groups < 1 || filter_shape[0] % groups != 0) {
    reject("filters of shape {} are not [channels, filters, window...] in {} group(s)",
           to_string(filter_shape), groups);
  }
  return groups;
}

void phase_filters_shape(Inference& inference) {
  const std::optional<Shape> filters = inference.input(0).fixed_shape();
  if (!filters) {
    return;
  }
  const int64_t groups = groups_of(inference.attributes, *filters);
  Dims shape = {checked_multiply(groups, (*filters)[1]), (*filters)[0] / groups};
  for (const WindowAxis& axis : stated_window(inference.attributes, *filters)) {
    shape[0] = checked_multiply(shape[0].value(), axis.stride);
    shape.emplace_back(phase_window(axis).size);
  }
  inference.set_shape(std::move(shape));
}

/// Two views of one buffer.
struct FilterViews {
  /// [groups * channels, filters, window...], as the file has them.
  View plain;
  /// [groups, phases..., filters, channels, taps...].
  View by_phase;
};

/// Wherever no tap of the file lies, it has zeros. The taps are those of `given`, if that is
/// present.
FilterViews arrange_filters(const Lowering& lowering, const Layout& filters,
                            const View& given = {}) {
  Recorder& recorder = lowering.recorder;
  const int64_t groups = groups_of(lowering.attributes(), filters.shape);
  const Window window = stated_window(lowering.attributes(), filters.shape);
  const int64_t axes = std::ssize(window);
  Shape split = {groups, filters.shape[0] / groups, filters.shape[1]};
  Shape whole = {filters.shape[0], filters.shape[1]};
  AxisOrder order = {0};
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t taps = phase_window(window[axis]).size;
    split.insert(split.end(), {taps, window[axis].stride});
    whole.push_back(taps * window[axis].stride);
    order.push_back(4 + 2 * axis);
  }
  order.insert(order.end(), {2, 1});

  const bool stays = given.is_present() && whole == filters.shape;
  const View spread = stays ? recorder.dense(given) : recorder.allocate(filters.type, whole);
  if (whole != filters.shape) {
    recorder.copy(broadcast_to(image::scalar(recorder, filters.type, 0), whole), spread);
  }
  View used = spread;
  View phases = reinterpret(spread, split);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const WindowAxis& along = window[axis];
    const int64_t taps = phase_window(along).size;
    used = slice(used, 2 + axis, 0, along.size, along.stride == 1 ? 1 : along.dilation);
    phases = slice(phases, 3 + 2 * axis, taps - 1, taps, -1);
    order.push_back(3 + 2 * axis);
  }
  if (given.is_present() && !stays) {
    recorder.copy(given, used);
  }
  return {used, permute(phases, order)};
}

void lower_phase_filters(Lowering& lowering) {
  const View by_phase = arrange_filters(lowering, lowering.input(0), lowering.input(0)).by_phase;
  lowering.results = {lowering.recorder.reshape(by_phase, lowering.output_shape())};
}

/// Undoes PhaseFilters. Its second input is the shape of the file's filters.
void lower_plain_filters(Lowering& lowering) {
  const auto [plain, by_phase] =
      arrange_filters(lowering, {lowering.output_type(), lowering.output_shape()});
  lowering.recorder.copy(lowering.recorder.reshape(lowering.input(0), by_phase.shape), by_phase);
  lowering.results = {plain};
}

/// One spatial axis of the output: its size, and how much is cut off before it.
struct Extent {
  Dim size;
  Dim cut;
};

Integers per_axis(const Attributes& attributes, std::string_view name, size_t axes) {
  Integers values = attributes.integers(name, Integers(axes));
  // Some writers put the batch and the channels in front of output_shape.
  if (name == "output_shape" && values.size() == axes + 2) {
    values.erase(values.begin(), values.begin() + 2);
  }
  const auto in_range = [](int64_t value) { return value >= 0 && value <= int64_t{1} << 40; };
  if (values.size() != axes || !std::ranges::all_of(values, in_range)) {
    reject("{} is {}; it must hold {} sizes", name, to_string(values), axes);
  }
  return values;
}

std::vector<Extent> extents_of(const Attributes& attributes, const Dims& image,
                               const Window& window) {
  const size_t auto_pad =
      image::choice_of(attributes, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const bool is_same = auto_pad >= 2;
  const bool is_stated = attributes.has("output_shape");
  const Integers stated = per_axis(attributes, "output_shape", window.size());
  const Integers extra = per_axis(attributes, "output_padding", window.size());
  std::vector<Extent> extents;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    const Dim full = (image[axis + 2] - 1) * along.stride + along.span() + extra[axis];
    if (!is_stated && !is_same) {
      extents.push_back({max(full - along.pad_begin - along.pad_end, 0), along.pad_begin});
      continue;
    }
    const Dim size = is_stated ? Dim(stated[axis]) : image[axis + 2] * along.stride;
    const Dim excess = max(full - size, 0);
    extents.push_back({size, floor_div(excess + (auto_pad == 2 ? 0 : 1), 2)});
  }
  return extents;
}

ElementType conv_transpose_type(const Inference& inference) {
  const ElementType type = inference.input(0).type;
  require_one_type(type, inference.input(1).type);
  if (inference.has(Epilogue::bias)) {
    require_one_type(type, inference.input(Epilogue::bias).type);
  }
  return type;
}

void conv_transpose_shape(Inference& inference) {
  require_image(inference);
  const std::optional<Integers> filters = inference.integers(filter_shape_input);
  if (!filters) {
    return;
  }
  const Dims& image = inference.shape(0);
  const int64_t groups = groups_of(inference.attributes, *filters);
  if (filters->size() != image.size() || known_to_differ(image[1], (*filters)[0])) {
    reject("filters of shape {} do not fit {}", to_string(*filters),
           inference.input(0).description());
  }
  Dims shape = {image[0], checked_multiply(groups, (*filters)[1])};
  expect_shape(inference, Epilogue::bias, "bias", {shape[1]});
  const Window window = stated_window(inference.attributes, *filters);
  for (const Extent& extent : extents_of(inference.attributes, image, window)) {
    if (extent.size == 0) {
      reject("its padding leaves nothing of the result for {}", inference.input(0).description());
    }
    shape.push_back(extent.size);
  }
  inference.set_shape(std::move(shape));
}

/// From [batch, groups * phases... * filters, steps...] to [batch, groups * filters, positions...].
View interleave(Recorder& recorder, const View& convolved, const Window& window, int64_t groups,
                int64_t filters) {
  const int64_t axes = std::ssize(window);
  const AxisOrder channels_last = channels_last_order(axes + 2);
  Shape split = {convolved.shape[0]};
  split.insert(split.end(), convolved.shape.begin() + 2, convolved.shape.end());
  split.push_back(groups);
  Shape joined = {convolved.shape[0]};
  AxisOrder order = {0};
  for (int64_t axis = 0; axis < axes; ++axis) {
    split.push_back(window[axis].stride);
    joined.push_back(convolved.shape[2 + axis] * window[axis].stride);
    order.insert(order.end(), {1 + axis, axes + 2 + axis});
  }
  split.push_back(filters);
  joined.push_back(groups * filters);
  order.insert(order.end(), {axes + 1, 2 * axes + 2});
  const View phases = recorder.reshape(permute(convolved, channels_last), split);
  return unpermute(reinterpret(recorder.dense(permute(phases, order)), joined), channels_last);
}

/// For filters that each read one channel, and are not packed. Only a Conv that keeps the count of
/// channels has a fast kernel, so each phase gets its own.
View convolve_each_phase(const Lowering& lowering, const Window& window,
                         const Attributes& attributes) {
  Recorder& recorder = lowering.recorder;
  const View filters = lowering.input(1);
  const int64_t channels = attributes.required<int64_t>("group");
  const int64_t phases = filters.shape[0] / channels;
  View result;
  for (int64_t phase = 0; phase < phases; ++phase) {
    const View part = lowering.call("Conv",
                                    {lowering.input(0), slice(filters, 0, phase, channels, phases),
                                     lowering.input(Epilogue::bias)},
                                    attributes);
    if (phase == 0) {
      Shape shape = part.shape;
      for (size_t axis = 0; axis < window.size(); ++axis) {
        shape[axis + 2] *= window[axis].stride;
      }
      result = recorder.allocate(part.type, shape, channels_last_order(part.rank()));
    }
    View places = result;
    int64_t rest = phase;
    for (int64_t axis = part.rank() - 1; axis >= 2; --axis) {
      const int64_t stride = window[axis - 2].stride;
      places = slice(places, axis, rest % stride, part.shape[axis], stride);
      rest /= stride;
    }
    recorder.copy(part, places);
  }
  return result;
}

View convolve_all_phases(const Lowering& lowering, const Window& window,
                         const Attributes& attributes) {
  Recorder& recorder = lowering.recorder;
  const View filters = lowering.input(1);
  const int64_t groups = attributes.required<int64_t>("group");
  const int64_t group_filters = lowering.integers(filter_shape_input)[1];
  View bias = lowering.input(Epilogue::bias);
  if (bias.is_present()) {
    const Shape by_phase = {groups, filters.shape[0] / bias.shape[0], group_filters};
    bias = broadcast_to(recorder.reshape(bias, {groups, 1, group_filters}), by_phase);
    bias = recorder.reshape(bias, {filters.shape[0]});
  }
  const View convolved = lowering.call("Conv", {lowering.input(0), filters, bias}, attributes);
  return interleave(recorder, convolved, window, groups, group_filters);
}

void lower_conv_transpose(Lowering& lowering) {
  const View image = lowering.input(0);
  const View filters = lowering.input(1);
  const Integers filter_shape = lowering.integers(filter_shape_input);
  const int64_t groups = groups_of(lowering.attributes(), filter_shape);
  const Window window = stated_window(lowering.attributes(), filter_shape);
  const auto extents = extents_of(lowering.attributes(), lowering.facts.shape(0), window);
  const size_t axes = window.size();

  // The padding makes Conv compute just the steps q that the output touches.
  Integers pads(2 * axes);
  Integers dilations(axes);
  Integers starts(axes);
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t stride = window[axis].stride;
    const int64_t cut = extents[axis].cut.value();
    const int64_t last_step = (cut + extents[axis].size.value() - 1) / stride;
    const WindowAxis phase = phase_window(window[axis]);
    const int64_t first_step = std::min(cut / stride, phase.span() - 1);
    pads[axis] = phase.span() - 1 - first_step;
    pads[axes + axis] = std::max<int64_t>(last_step + 1 - image.shape[axis + 2], 0);
    dilations[axis] = phase.dilation;
    starts[axis] = cut - first_step * stride;
  }
  constexpr int64_t most_separate_phases = 16;
  const bool separates = filters.packing == 0 && groups > 1 && groups == filter_shape[0] &&
                         filter_shape[1] == 1 && filters.shape[0] > groups &&
                         filters.shape[0] / groups <= most_separate_phases;
  View result = (separates ? convolve_each_phase : convolve_all_phases)(
      lowering, window, {{"group", groups}, {"pads", pads}, {"dilations", dilations}});
  for (size_t axis = 0; axis < axes; ++axis) {
    result =
        slice(result, static_cast<int64_t>(axis) + 2, starts[axis], extents[axis].size.value());
  }
  lowering.results = {result};
}

WeightUse conv_transpose_weight_use(const Node& node, size_t input) {
  if (input != 1) {
    return {};
  }
  // Not `unit_steps`: Winograd's algorithm would spend most of its work on the phases' zeros.
  return {.kind = WeightUse::Kind::filter, .groups = node.attributes.integer("group", 1)};
}

/// The gradient of the phases' filters is that of the file's, rearranged as they were. Where no tap
/// of the file lies it is 0, and nothing reads it.
void conv_transpose_gradient(Backward& backward) {
  const Attributes& attributes = backward.attributes();
  const int64_t rank = backward.rank(0);
  const auto axes = static_cast<size_t>(rank - 2);
  const auto is_less = [](int64_t extra, int64_t stride) { return extra < stride; };
  if (attributes.has("output_shape") || attributes.text("auto_pad", "").starts_with("SAME_") ||
      !std::ranges::equal(per_axis(attributes, "output_padding", axes),
                          attributes.integers("strides", Integers(axes, 1)), is_less)) {
    lack_gradient("whose padding is not that of a Conv");
  }
  Value* gradient = backward.gradient();
  differentiate_bias(backward, 1 - rank);
  Value* filters = backward.add(
      "PlainFilters", {backward.input(1), backward.input(filter_shape_input)}, attributes);
  backward.results[0] = backward.add("Conv", {gradient, filters}, attributes);
  Value* of_filters =
      backward.add("ConvFilterGradient",
                   {gradient, backward.zeros_like(filters), backward.input(0)}, attributes);
  backward.results[1] = backward.add("PhaseFilters", {of_filters}, attributes);
}

void phase_filters_gradient(Backward& backward) {
  backward.results[0] =
      backward.add("PlainFilters", {backward.gradient(), backward.shape_of(backward.input(0))},
                   backward.attributes());
}

/// The filters are rearranged by a node of their own, which folds if they are constant.
void import_conv_transpose(Import& node) {
  if (node.attributes.text("auto_pad", "").empty()) {
    node.attributes.erase("auto_pad");
  }
  Value* filters = node.inputs[1];
  node.set_input(filter_shape_input, node.builder.add("Shape", {filters}));
  node.inputs[1] = node.builder.add("PhaseFilters", {filters}, node.attributes);
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "ConvTranspose",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     .accepts = Accepts::floats,
     .shape_inputs = 1 << filter_shape_input,
     .import = import_conv_transpose,
     .type = conv_transpose_type,
     .shape = conv_transpose_shape,
     .lower = lower_conv_transpose,
     .weight_use = conv_transpose_weight_use,
     .gradient = conv_transpose_gradient},
    {.name = "PhaseFilters",
     .accepts = Accepts::floats,
     .internal = true,
     .shape = phase_filters_shape,
     .lower = lower_phase_filters,
     .gradient = phase_filters_gradient},
    {.name = "PlainFilters",
     .shape_inputs = 0b10,
     .internal = true,
     .shape = shape_from_input<1>,
     .lower = lower_plain_filters},
});

}  // namespace

std::span<const Operator> conv_transpose_operators() {
  return operators;
}

}  // namespace tenon
