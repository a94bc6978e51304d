#include "ops/conv/sliding_window.h"

#include "base/text/text.h"

namespace tenon {
namespace {

enum class AutoPad : std::uint8_t { none, valid, same_upper, same_lower };

AutoPad auto_pad_of(const Attributes& attributes) {
  const std::string mode = attributes.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) {
    return AutoPad::none;
  }
  if (mode == "VALID") {
    return AutoPad::valid;
  }
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    reject("auto_pad is {}; it must be NOTSET, VALID, SAME_UPPER or SAME_LOWER", in_quotes(mode));
  }
  return mode == "SAME_UPPER" ? AutoPad::same_upper : AutoPad::same_lower;
}

Integers checked(std::string_view name, Integers values, size_t count, int64_t least) {
  constexpr int64_t most = int64_t{1} << 30;
  const auto in_range = [&](int64_t value) { return value >= least && value <= most; };
  if (values.size() != count || !std::ranges::all_of(values, in_range)) {
    reject("{} is {}; it must hold {} numbers from {} to {}", name, to_string(values), count, least,
           most);
  }
  return values;
}

/// The window with only the padding that the file spells out.
Window stated_window(const Attributes& attributes, size_t axes, const Integers& kernel) {
  const auto read = [&](std::string_view name, size_t count, int64_t least) {
    return checked(name, attributes.integers(name, Integers(count, least)), count, least);
  };
  const Integers sizes = checked("kernel_shape", kernel, axes, 1);
  const Integers strides = read("strides", axes, 1);
  const Integers dilations = read("dilations", axes, 1);
  const bool has_pads = auto_pad_of(attributes) == AutoPad::none;
  const Integers pads = has_pads ? read("pads", 2 * axes, 0) : Integers(2 * axes);
  Window window;
  for (size_t axis = 0; axis < axes; ++axis) {
    window.push_back({sizes[axis], strides[axis], dilations[axis], pads[axis], pads[axes + axis]});
  }
  return window;
}

Dim placements(const Attributes& attributes, const WindowAxis& along, const Dim& size,
               Overhang overhang) {
  const AutoPad auto_pad = auto_pad_of(attributes);
  if (auto_pad >= AutoPad::same_upper) {
    return ceil_div(size, Dim(along.stride));
  }
  const Dim slack = size + along.pad_begin + along.pad_end - along.span();
  if (auto_pad == AutoPad::valid || !attributes.flag("ceil_mode")) {
    // ONNX Runtime rounds towards zero, so a window that overhangs by less than a stride counts.
    const bool may_overhang = overhang == Overhang::allowed && along.stride > 1 &&
                              along.span() > along.pad_begin + along.pad_end + 1 &&
                              (!slack.is_constant() || slack.value() > -along.stride);
    return floor_div((may_overhang ? max(slack, 0) : slack) + along.stride, along.stride);
  }
  // A last, partial window counts only if it starts before the padding at the end.
  const Dim rounded_up = ceil_div(slack + along.stride, Dim(along.stride));
  const Dim starting_inside = ceil_div(size + along.pad_begin, Dim(along.stride));
  return max(min(rounded_up, starting_inside), rounded_up - 1);
}

}  // namespace

void require_image(const Inference& inference) {
  if (inference.rank(0) < 3) {
    reject("it needs an input of [batch, channels, spatial axes...], and got {}",
           inference.input(0).description());
  }
}

Dims windowed_shape(const Attributes& attributes, const Dims& image, const Integers& kernel,
                    const Dim& channels, Overhang overhang) {
  const Window window = stated_window(attributes, image.size() - 2, kernel);
  Dims shape = {image[0], channels};
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const Dim count = placements(attributes, window[axis], image[axis + 2], overhang);
    const bool may_be_empty = overhang == Overhang::allowed && window[axis].stride == 1;
    if (count.is_constant() && count.value() < (may_be_empty ? 0 : 1)) {
      reject("its input {} is too small for a window of {}", to_string(image), to_string(kernel));
    }
    shape.push_back(count);
  }
  return shape;
}

Window window_of(const Attributes& attributes, const Shape& image, const Integers& kernel) {
  Window window = stated_window(attributes, image.size() - 2, kernel);
  const AutoPad auto_pad = auto_pad_of(attributes);
  for (size_t axis = 0; auto_pad >= AutoPad::same_upper && axis < window.size(); ++axis) {
    WindowAxis& along = window[axis];
    const int64_t size = image[axis + 2];
    const int64_t reach = (ceil_div(size, along.stride) - 1) * along.stride + along.span();
    const int64_t padding = std::max<int64_t>(reach - size, 0);
    along.pad_begin = auto_pad == AutoPad::same_upper ? padding / 2 : padding - padding / 2;
    along.pad_end = padding - along.pad_begin;
  }
  return window;
}

}  // namespace tenon
