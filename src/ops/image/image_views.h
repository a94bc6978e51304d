#pragma once

// Small steps that the lowering of image operators shares.

#include "ops/framework/lowering.h"

namespace tenon::image {

/// The float type in which elements of `type` are interpolated or summed.
ElementType summing_type(ElementType type);

/// Converts from a float type. An integer saturates after `rounding` has made it whole.
enum class Rounding : std::uint8_t { nearest, toward_zero };
View narrow(Recorder& recorder, const View& view, ElementType type, Rounding rounding);

/// A constant without axes. For a string it is empty, whatever `value` is.
View scalar(Recorder& recorder, ElementType type, double value);

/// A new buffer of `shape` that holds `fill`, except for `view`, whose first element lies at
/// `corner`. Its axes lie in memory as those of `view` do.
View embed(Recorder& recorder, const View& view, const Shape& shape, const Shape& corner,
           double fill = 0);

/// A copy of `image` that is padded with `fill`, seen as [taps..., batch, channels, windows...].
/// `result` is the shape of what sliding the window gives.
View under_windows(Recorder& recorder, const View& image, const Window& window, const Shape& result,
                   double fill = 0);

/// Splits a complex view into its real and imaginary parts, applies `work` to each, and joins the
/// results. Any other view goes straight to `work`.
View for_each_part(Recorder& recorder, const View& view, FunctionRef<View(const View&)> work);

/// The position of the text attribute `name` among `choices`, of which the first is the default.
size_t choice_of(const Attributes& attributes, std::string_view name,
                 std::initializer_list<std::string_view> choices);

}  // namespace tenon::image
