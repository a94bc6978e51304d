// Conv. Its result lies channels-last in memory, and so does the input that it asks for, so a chain
// of convolutions converts a layout only on the way in and on the way out.

#include "ops/conv/conv.h"

#include "ops/autodiff/backward.h"
#include "ops/conv/sliding_window.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

void check_filters(const Inference& inference) {
  const Dims& image = inference.shape(0);
  const Dims& filters = inference.shape(1);
  const int64_t groups = inference.attributes.integer("group", 1);
  const auto complaint = [&] {
    return fmt::format("cannot convolve {} with filters {} in {} group(s)",
                       inference.input(0).description(), inference.input(1).description(), groups);
  };
  if (filters.size() != image.size() || groups < 1 ||
      (filters[0].is_constant() && filters[0].value() % groups != 0)) {
    reject("{}", complaint());
  }
  if (known_to_differ(image[1], filters[1] * groups)) {
    if (groups == 1) {
      throw SizeMismatch(complaint(), {{{0, 1}, {1, 1}}});
    }
    reject("{}", complaint());
  }
  if (inference.has(Epilogue::bias)) {
    const Dims& bias = inference.shape(Epilogue::bias);
    if (bias.size() != 1 || known_to_differ(bias[0], filters[0])) {
      reject("a bias of shape {} does not fit filters of shape {}", to_string(bias),
             to_string(filters));
    }
  }
}

/// Nothing if the window's size is not known yet.
std::optional<Dims> convolved_shape(const Inference& inference) {
  const Dims& filters = inference.shape(1);
  const std::optional<Integers> kernel = as_constants({filters.begin() + 2, filters.end()});
  if (!kernel) {
    return std::nullopt;
  }
  if (inference.attributes.integers("kernel_shape", *kernel) != *kernel) {
    reject("kernel_shape does not match filters of shape {}", to_string(filters));
  }
  return windowed_shape(inference.attributes, inference.shape(0), *kernel, filters[0]);
}

void lower_conv(Lowering& lowering) {
  const ArrangedConv conv = arrange_conv(lowering);
  lower_gemm(lowering, conv.gemm, [&](const Epilogue& epilogue) -> Primitive {
    return Convolution{conv.window, conv.groups, epilogue};
  });
}

// ConvImageGradient and ConvFilterGradient take the image, the filters and the result's gradient.
// Each reads only the shape of the input whose gradient it gives.

void conv_gradient(Backward& backward) {
  Value* image = backward.input(0);
  Value* filters = backward.input(1);
  Value* gradient = backward.gradient();
  differentiate_bias(backward, 1 - backward.rank(1));
  backward.results[0] = backward.add(
      "ConvImageGradient", {backward.zeros_like(image), filters, gradient}, backward.attributes());
  backward.results[1] = backward.add(
      "ConvFilterGradient", {image, backward.zeros_like(filters), gradient}, backward.attributes());
}

Window window_of_inputs(const Lowering& lowering) {
  const Shape filters = lowering.facts.input(1).fixed_shape().value();
  return window_of(lowering.attributes(), lowering.facts.input(0).fixed_shape().value(),
                   {filters.begin() + 2, filters.end()});
}

View transpose_convolution(const Lowering& lowering, const View& gradient, const View& filters,
                           const Window& window, int64_t groups, const Shape& image) {
  Integers strides;
  Integers dilations;
  Integers pads(2 * window.size());
  Integers unreached;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    const int64_t reach = (gradient.shape[axis + 2] - 1) * along.stride + along.span();
    strides.push_back(along.stride);
    dilations.push_back(along.dilation);
    pads[axis] = along.pad_begin;
    pads[window.size() + axis] = along.pad_end;
    unreached.push_back(along.pad_begin + image[axis + 2] + along.pad_end - reach);
  }
  const Attributes attributes = {{"strides", strides},
                                 {"dilations", dilations},
                                 {"pads", pads},
                                 {"output_padding", unreached},
                                 {"group", groups}};
  return lowering.call("ConvTranspose", {gradient, filters}, attributes);
}

void lower_image_gradient(Lowering& lowering) {
  lowering.results = {convolve_backwards(lowering, lowering.input(2), lowering.input(1),
                                         window_of_inputs(lowering),
                                         lowering.attributes().integer("group", 1))};
}

void lower_filter_gradient(Lowering& lowering) {
  lowering.results = {differentiate_window(
      lowering,
      FilterGradient{window_of_inputs(lowering), lowering.attributes().integer("group", 1)},
      lowering.input(2), row_major_order(lowering.facts.rank(0)))};
}

}  // namespace

WeightUse conv_weight_use(const Node& node, size_t input) {
  const Fact& output = node.output()->fact;
  // Without a shape, the filters have not been checked yet.
  if (input != 1 || !output.shape) {
    return {};
  }
  const auto largest = [&](std::string_view name) {
    const Integers steps = node.attributes.integers(name);
    return steps.empty() ? 1 : std::ranges::max(steps);
  };
  const Dim size = product(std::span(*output.shape).subspan(2));
  const int64_t pixels = size.is_constant() ? size.value() : 0;
  int64_t least_side = pixels;
  for (const Dim& side : std::span(*output.shape).subspan(2)) {
    least_side = side.is_constant() ? std::min(least_side, side.value()) : least_side;
  }
  // A dilated line is that many interleaved ones, and each must be long enough to fill some tiles.
  int64_t most_dilation = 1;
  if (output.rank() == 3) {
    most_dilation = pixels == 0 ? 16 : ceil_div(pixels, 16);
  } else if (output.rank() == 4) {
    most_dilation = pixels == 0 ? 4 : std::max<int64_t>(least_side / 4, 1);
  }
  return {.kind = WeightUse::Kind::filter,
          .groups = node.attributes.integer("group", 1),
          .unit_steps = largest("strides") <= 1 && largest("dilations") <= most_dilation,
          .dilation = largest("dilations"),
          .output_pixels = pixels,
          .least_output_side = least_side};
}

void conv_shape(Inference& inference) {
  require_image(inference);
  check_filters(inference);
  if (std::optional<Dims> shape = convolved_shape(inference)) {
    set_gemm_shape(inference, std::move(*shape));
  }
}

ArrangedConv arrange_conv(const Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View image = lowering.input(0);
  const View filters = recorder.dense(lowering.input(1));
  const Shape shape = as_constants(convolved_shape(lowering.facts).value()).value();
  const AxisOrder order = channels_last_order(image.rank());
  Shape in_memory = shape;
  std::rotate(in_memory.begin() + 1, in_memory.begin() + 2, in_memory.end());
  const Integers kernel(filters.shape.begin() + 2, filters.shape.end());
  const Window window = window_of(lowering.attributes(), image.shape, kernel);
  const int64_t groups = lowering.attributes().integer("group", 1);
  const View source = permute(recorder.dense(image, order), order);
  return {{source, filters, shape, order, in_memory}, window, groups};
}

View differentiate_window(const Lowering& lowering, Primitive primitive, const View& gradient,
                          const AxisOrder& order) {
  Recorder& recorder = lowering.recorder;
  const View image = lowering.input(0);
  if (image.size() == 0 || gradient.size() == 0) {
    return uniform_view(recorder, image.type, lowering.output_shape(), 0);
  }
  const auto by_pixel = [&](const View& view) {
    return recorder.dense(permute(view, channels_last_order(view.rank())));
  };
  View result = recorder.allocate(image.type, lowering.output_shape(), order);
  recorder.emit(std::move(primitive), {by_pixel(image), by_pixel(gradient)},
                permute(result, order));
  return result;
}

View convolve_backwards(const Lowering& lowering, const View& gradient, const View& filters,
                        const Window& window, int64_t groups) {
  const Shape image = lowering.output_shape();
  const auto is_one_pixel = [](const WindowAxis& along) {
    return along.size == 1 && along.pad_begin == 0 && along.pad_end == 0;
  };
  const auto skips = [](const WindowAxis& along) { return along.stride > 1; };
  if (!std::ranges::all_of(window, is_one_pixel) || std::ranges::none_of(window, skips)) {
    return transpose_convolution(lowering, gradient, filters, window, groups, image);
  }
  // All but one of the phases would be zeros.
  Recorder& recorder = lowering.recorder;
  View result = recorder.allocate(gradient.type, image, channels_last_order(gradient.rank()));
  recorder.copy(uniform_view(recorder, gradient.type, image, 0), result);
  View reached = result;
  for (int64_t axis = 2; axis < gradient.rank(); ++axis) {
    reached = slice(reached, axis, 0, gradient.shape[axis], window[axis - 2].stride);
  }
  recorder.copy(transpose_convolution(lowering, gradient, filters, Window(window.size()), groups,
                                      reached.shape),
                reached);
  return result;
}

constexpr auto conv_table = std::to_array<Operator>({
    {.name = "Conv",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "auto_pad dilations group kernel_shape pads strides",
     .accepts = Accepts::floats,
     .traits = {.role = Role::gemm, .widening = Widening::always},
     .type = common_type,
     .shape = conv_shape,
     .lower = lower_conv,
     .weight_use = conv_weight_use,
     .gradient = conv_gradient},
    {.name = "ConvImageGradient",
     .internal = true,
     .shape = same_shape,
     .lower = lower_image_gradient},
    {.name = "ConvFilterGradient",
     .internal = true,
     .shape = [](Inference& inference) { inference.set_shape(inference.shape(1)); },
     .lower = lower_filter_gradient},
});
extern constexpr OperatorTable conv_operators = conv_table;

}  // namespace tenon
