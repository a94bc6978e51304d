// ConvTranspose, as convolutions. With a stride of s, output position q * s + r meets only the taps
// r, r + s, r + 2 * s and so on, at the inputs q, q - 1, q - 2. So each of the s phases r is a
// plain convolution with a short filter. One Conv computes all the phases of equally many taps, as
// channels. No filter is padded with zeros, which would carry a NaN to outputs that it never meets.

#include <numeric>

#include "ops/autodiff/backward.h"
#include "ops/conv/conv.h"
#include "ops/conv/sliding_window.h"
#include "ops/framework/expectations.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

/// Once the filters are arranged, this attribute has the shape of the file's, input 1 is left out,
/// and each of the inputs from `first_arranged` on has the filters of one Conv.
constexpr std::string_view filter_shape_attribute = "filter_shape";
constexpr size_t first_arranged = 3;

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

int64_t groups_of(const Attributes& attributes, const Shape& filter_shape) {
  const int64_t groups = attributes.integer("group", 1);
  if (filter_shape.size() < 3 || groups < 1 || filter_shape[0] % groups != 0) {
    reject("filters of shape {} are not [channels, filters, window...] in {} group(s)",
           to_string(filter_shape), groups);
  }
  return groups;
}

/// Neighbouring phases of one axis. Phase `first + i` at step q is the sum over j < `taps` of
/// input[q - lag - j * input_step] * filter[first_tap + i + j * tap_step].
struct Phases {
  int64_t first;
  int64_t count;
  int64_t first_tap;
  int64_t taps;
  int64_t tap_step;
  int64_t lag;
  int64_t input_step;

  /// How far before q the earliest input lies.
  int64_t reach() const { return lag + (taps - 1) * input_step; }
};

/// What one Conv computes: some phases of each axis.
using Part = std::vector<Phases>;

/// The phases that meet any tap.
std::vector<Phases> phases_of(const WindowAxis& axis, bool may_join) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t tap_step = axis.stride / common;
  std::vector<Phases> all;
  for (int64_t tap = 0; tap < std::min(axis.size, tap_step); ++tap) {
    const int64_t taps = ceil_div(axis.size - tap, tap_step);
    if (may_join && axis.dilation == 1 && !all.empty() && all.back().taps == taps) {
      ++all.back().count;
      continue;
    }
    const int64_t position = tap * axis.dilation;
    all.push_back({position % axis.stride, 1, tap, taps, tap_step, position / axis.stride,
                   axis.dilation / common});
  }
  return all;
}

std::vector<Part> parts_of(const Attributes& attributes, const Shape& filter_shape) {
  const Window window = stated_window(attributes, filter_shape);
  const int64_t groups = groups_of(attributes, filter_shape);
  // A depthwise Conv has a fast kernel only if it keeps the count of channels.
  constexpr int64_t most_separate_phases = 16;
  int64_t phase_count = 1;
  for (const WindowAxis& axis : window) {
    phase_count = checked_multiply(phase_count, std::min(axis.size, axis.stride));
  }
  const bool separates = groups > 1 && groups == filter_shape[0] && filter_shape[1] == 1 &&
                         phase_count <= most_separate_phases;
  constexpr size_t most_parts = 1 << 12;
  std::vector<Part> parts(1);
  for (const WindowAxis& axis : window) {
    const std::vector<Phases> all = phases_of(axis, !separates);
    if (parts.size() * all.size() > most_parts) {
      reject("its strides and dilations cut filters of shape {} into more than {} parts",
             to_string(filter_shape), most_parts);
    }
    for (const Part& earlier : std::exchange(parts, {})) {
      for (const Phases& phases : all) {
        parts.push_back(earlier);
        parts.back().push_back(phases);
      }
    }
  }
  return parts;
}

/// [groups * phases... * filters, channels, taps...], as a Conv takes them.
Shape shape_of_part(const Shape& filter_shape, int64_t groups, const Part& part) {
  Shape shape = {checked_multiply(groups, filter_shape[1]), filter_shape[0] / groups};
  for (const Phases& phases : part) {
    shape[0] = checked_multiply(shape[0], phases.count);
    shape.push_back(phases.taps);
  }
  return shape;
}

View filters_of_part(Recorder& recorder, const View& filters, int64_t groups, const Part& part) {
  const int64_t channels = filters.shape[0] / groups;
  View view = filters;
  view.shape = {groups};
  view.strides = {channels * filters.strides[0]};
  const auto add_axis = [&](int64_t size, int64_t stride) {
    view.shape.push_back(size);
    view.strides.push_back(stride);
  };
  for (size_t axis = 0; axis < part.size(); ++axis) {
    add_axis(part[axis].count, filters.strides[axis + 2]);
  }
  add_axis(filters.shape[1], filters.strides[1]);
  add_axis(channels, filters.strides[0]);
  // A Conv meets the earliest input first, and so the last tap.
  for (size_t axis = 0; axis < part.size(); ++axis) {
    const Phases& phases = part[axis];
    const int64_t stride = filters.strides[axis + 2];
    view.offset += (phases.first_tap + (phases.taps - 1) * phases.tap_step) * stride;
    add_axis(phases.taps, -phases.tap_step * stride);
  }
  return recorder.reshape(view, shape_of_part(filters.shape, groups, part));
}

// PhaseFilters has an output for each part.

void phase_filters_shape(Inference& inference) {
  const Shape filters = inference.input(0).fixed_shape().value();
  size_t output = 0;
  for (const Part& part : parts_of(inference.attributes, filters)) {
    const Shape shape = shape_of_part(filters, groups_of(inference.attributes, filters), part);
    inference.set_shape({shape.begin(), shape.end()}, output++);
  }
}

void lower_phase_filters(Lowering& lowering) {
  const View filters = lowering.input(0);
  const int64_t groups = groups_of(lowering.attributes(), filters.shape);
  for (const Part& part : parts_of(lowering.attributes(), filters.shape)) {
    lowering.results.push_back(filters_of_part(lowering.recorder, filters, groups, part));
  }
}

std::optional<Shape> filter_shape_of(const Inference& inference) {
  return inference.has(1) ? inference.input(1).fixed_shape()
                          : inference.attributes.required<Integers>(filter_shape_attribute);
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

void conv_transpose_shape(Inference& inference) {
  require_image(inference);
  const std::optional<Integers> filters = filter_shape_of(inference);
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

/// The result is made whole steps at a time, and then cut to size.
class PhaseConvolver {
 public:
  explicit PhaseConvolver(const Lowering& lowering)
      : lowering_(lowering),
        recorder_(lowering.recorder),
        filter_shape_(filter_shape_of(lowering.facts).value()),
        groups_(groups_of(lowering.attributes(), filter_shape_)),
        window_(stated_window(lowering.attributes(), filter_shape_)),
        extents_(extents_of(lowering.attributes(), lowering.facts.shape(0), window_)),
        parts_(parts_of(lowering.attributes(), filter_shape_)),
        axes_(std::ssize(window_)) {
    for (int64_t axis = 0; axis < axes_; ++axis) {
      const int64_t stride = window_[axis].stride;
      const int64_t cut = extents_[axis].cut.value();
      // No Conv may need a negative padding.
      int64_t first = cut / stride;
      for (const Part& part : parts_) {
        first = std::min(first, part[axis].reach());
      }
      first_steps_.push_back(first);
      steps_.push_back(ceil_div(cut + extents_[axis].size.value(), stride) - first);
    }
  }

  View result() const {
    Shape shape = {lowering_.input(0).shape[0]};
    for (int64_t axis = 0; axis < axes_; ++axis) {
      shape.push_back(checked_multiply(steps_[axis], window_[axis].stride));
    }
    shape.push_back(groups_ * filter_shape_[1]);
    View whole = unpermute(reinterpret(all_phases(), shape), channels_last_order(axes_ + 2));
    for (int64_t axis = 0; axis < axes_; ++axis) {
      const int64_t start = extents_[axis].cut.value() - first_steps_[axis] * window_[axis].stride;
      whole = slice(whole, axis + 2, start, extents_[axis].size.value());
    }
    return whole;
  }

 private:
  /// Row-major [batch, (steps, phases)..., groups, filters].
  View all_phases() const {
    Shape shape = {lowering_.input(0).shape[0]};
    for (int64_t axis = 0; axis < axes_; ++axis) {
      shape.insert(shape.end(), {steps_[axis], window_[axis].stride});
    }
    shape.insert(shape.end(), {groups_, filter_shape_[1]});
    std::vector<View> convolved;
    int64_t covered = 0;
    for (size_t index = 0; index < parts_.size(); ++index) {
      covered += convolved.emplace_back(convolve(index)).size();
    }
    if (convolved[0].shape == shape) {
      // Along one axis, a channels-last result is interleaved already.
      return recorder_.dense(convolved[0]);
    }
    const View all = recorder_.allocate(lowering_.output_type(), shape);
    if (covered < all.size()) {
      const View bias = lowering_.input(Epilogue::bias);
      const View fill = bias.is_present() ? recorder_.reshape(bias, {groups_, filter_shape_[1]})
                                          : image::scalar(recorder_, all.type, 0);
      recorder_.copy(broadcast_to(fill, shape), all);
    }
    for (size_t index = 0; index < parts_.size(); ++index) {
      View places = all;
      for (int64_t axis = 0; axis < axes_; ++axis) {
        places = slice(places, 2 * axis + 2, parts_[index][axis].first, parts_[index][axis].count);
      }
      recorder_.copy(convolved[index], places);
    }
    return all;
  }

  /// One part, with the axes of all_phases().
  View convolve(size_t index) const {
    const Part& part = parts_[index];
    const View image = lowering_.input(0);
    const View filters = lowering_.facts.has(1)
                             ? filters_of_part(recorder_, lowering_.input(1), groups_, part)
                             : lowering_.input(first_arranged + index);
    Integers pads(2 * axes_);
    Integers dilations;
    for (int64_t axis = 0; axis < axes_; ++axis) {
      const int64_t end = first_steps_[axis] + steps_[axis] - part[axis].lag;
      pads[axis] = part[axis].reach() - first_steps_[axis];
      pads[axes_ + axis] = std::max<int64_t>(end - image.shape[axis + 2], 0);
      dilations.push_back(part[axis].input_step);
    }
    View bias = lowering_.input(Epilogue::bias);
    if (bias.is_present()) {
      const Shape by_phase = {groups_, filters.shape[0] / bias.shape[0], filter_shape_[1]};
      bias = broadcast_to(recorder_.reshape(bias, {groups_, 1, filter_shape_[1]}), by_phase);
      bias = recorder_.reshape(bias, {filters.shape[0]});
    }
    View result = lowering_.call("Conv", {image, filters, bias},
                                 {{"group", groups_}, {"pads", pads}, {"dilations", dilations}});

    Shape split = {image.shape[0]};
    split.insert(split.end(), steps_.begin(), steps_.end());
    split.push_back(groups_);
    AxisOrder order = {0};
    for (int64_t axis = 0; axis < axes_; ++axis) {
      result = slice(result, axis + 2, 0, steps_[axis]);
      split.push_back(part[axis].count);
      order.insert(order.end(), {1 + axis, axes_ + 2 + axis});
    }
    split.push_back(filter_shape_[1]);
    order.insert(order.end(), {axes_ + 1, 2 * axes_ + 2});
    return permute(recorder_.reshape(permute(result, channels_last_order(axes_ + 2)), split),
                   order);
  }

  const Lowering& lowering_;
  Recorder& recorder_;
  Shape filter_shape_;
  int64_t groups_;
  Window window_;
  std::vector<Extent> extents_;
  std::vector<Part> parts_;
  int64_t axes_;
  /// For each axis: the first step q that is computed, and how many are.
  Integers first_steps_;
  Integers steps_;
};

WeightUse conv_transpose_weight_use(const Node& node, size_t input) {
  if (input < first_arranged) {
    return {};
  }
  return {.kind = WeightUse::Kind::filter, .groups = node.attributes.integer("group", 1)};
}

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
  Value* filters = backward.input(1);
  backward.results[0] = backward.add("Conv", {gradient, filters}, attributes);
  backward.results[1] =
      backward.add("ConvFilterGradient",
                   {gradient, backward.zeros_like(filters), backward.input(0)}, attributes);
}

void import_conv_transpose(Import& node) {
  if (node.attributes.text("auto_pad", "").empty()) {
    node.attributes.erase("auto_pad");
  }
}

}  // namespace

Value* with_arranged_filters(Builder& builder, const Node& node) {
  const Shape shape = node.inputs[1]->fact.fixed_shape().value();
  std::vector<Value*> inputs = {node.inputs[0], nullptr, node.input(Epilogue::bias)};
  const Node& arranged = builder.add_node(*find_operator("PhaseFilters"), {node.inputs[1]},
                                          node.attributes, parts_of(node.attributes, shape).size());
  inputs.insert(inputs.end(), arranged.outputs.begin(), arranged.outputs.end());
  Attributes attributes = node.attributes;
  attributes.set(filter_shape_attribute, shape);
  return builder.add("ConvTranspose", inputs, attributes);
}

constexpr auto conv_transpose_table = std::to_array<Operator>({
    {.name = "ConvTranspose",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     .accepts = Accepts::floats,
     .traits = {.role = Role::gemm, .widening = Widening::always},
     .import = import_conv_transpose,
     .type = common_type,
     .shape = conv_transpose_shape,
     .lower = [](Lowering& lowering) { lowering.results = {PhaseConvolver(lowering).result()}; },
     .weight_use = conv_transpose_weight_use,
     .gradient = conv_transpose_gradient},
    {.name = "PhaseFilters",
     .accepts = Accepts::floats,
     .internal = true,
     .shape = phase_filters_shape,
     .lower = lower_phase_filters},
});
extern constexpr OperatorTable conv_transpose_operators = conv_transpose_table;

}  // namespace tenon
