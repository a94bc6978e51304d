#include "ops/image/image_views.h"

#include <cmath>

#include "base/text/text.h"
#include "ops/framework/view_types.h"

namespace tenon::image {
namespace {

View part_of(View view, int64_t part) {
  view.type = view.type == ElementType::complex64 ? ElementType::float32 : ElementType::float64;
  view.offset = 2 * view.offset + part;
  for (int64_t& stride : view.strides) {
    stride *= 2;
  }
  return view;
}

}  // namespace

ElementType summing_type(ElementType type) {
  const bool fits_float32 = type == ElementType::float32 || width_of(type) < 4;
  return fits_float32 ? ElementType::float32 : ElementType::float64;
}

View narrow(Recorder& recorder, const View& view, ElementType type, Rounding rounding) {
  if (is_float(type)) {
    return cast_view(recorder, view, type);
  }
  const bool is_signed = is_signed_integer(type);
  const double limit = std::ldexp(1, bits_of(type) - (is_signed ? 1 : 0));
  return recorder.map({view}, [&](std::span<const Term> x) {
    const Term whole = rounding == Rounding::nearest ? apply(Opcode::round, x[0]) : x[0];
    const Term low = whole.constant(is_signed ? -limit : 0);
    const Term held = clamp(whole, low, whole.constant(limit - 1));
    return type == ElementType::boolean ? held.constant(0.5) < apply(Opcode::floor, held)
                                        : cast(held, type);
  });
}

View scalar(Recorder& recorder, ElementType type, double value) {
  return recorder.constant(make_tensor<double>(type, {}, {value}));
}

View embed(Recorder& recorder, const View& view, const Shape& shape, const Shape& corner,
           double fill) {
  const View result = recorder.allocate(view.type, shape, memory_order(view));
  if (shape != view.shape) {
    recorder.copy(broadcast_to(scalar(recorder, view.type, fill), shape), result);
  }
  View inside = result;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    inside = slice(inside, axis, corner[axis], view.shape[axis]);
  }
  recorder.copy(view, inside);
  return result;
}

View under_windows(Recorder& recorder, const View& image, const Window& window, const Shape& result,
                   double fill) {
  Shape padded = image.shape;
  Shape corner(image.rank());
  for (size_t axis = 0; axis < window.size(); ++axis) {
    padded[axis + 2] += window[axis].pad_begin + window[axis].pad_end;
    corner[axis + 2] = window[axis].pad_begin;
  }
  View view = embed(recorder, image, padded, corner, fill);
  Layout taps;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    taps.shape.push_back(window[axis].size);
    taps.strides.push_back(window[axis].dilation * view.strides[axis + 2]);
    view.shape[axis + 2] = result[axis + 2];
    view.strides[axis + 2] *= window[axis].stride;
  }
  view.shape.insert(view.shape.begin(), taps.shape.begin(), taps.shape.end());
  view.strides.insert(view.strides.begin(), taps.strides.begin(), taps.strides.end());
  return view;
}

View for_each_part(Recorder& recorder, const View& view, FunctionRef<View(const View&)> work) {
  if (!is_complex(view.type)) {
    return work(view);
  }
  const View real = work(part_of(view, 0));
  const View imaginary = work(part_of(view, 1));
  const View result = recorder.allocate(view.type, real.shape);
  recorder.copy(real, part_of(result, 0));
  recorder.copy(imaginary, part_of(result, 1));
  return result;
}

size_t choice_of(const Attributes& attributes, std::string_view name,
                 std::initializer_list<std::string_view> choices) {
  if (!attributes.has(name)) {
    return 0;
  }
  const auto& text = attributes.required<std::string>(name);
  const auto* found = std::ranges::find(choices, text);
  if (found == choices.end()) {
    reject("{} is {}; it must be one of {}", name, in_quotes(text),
           join(std::vector<std::string>(choices.begin(), choices.end()), ", "));
  }
  return found - choices.begin();
}

}  // namespace tenon::image
