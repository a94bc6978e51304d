#pragma once

// Reading a tensor between its elements, as gathers and weighted sums.

#include "ops/image/image_views.h"

namespace tenon::image {

/// The slices of `data` along `axis` that a vector of indices names. The result lies in memory as
/// `data` does, so a channels-last image moves in whole pixels.
View take(Recorder& recorder, const View& data, int64_t axis, const View& indices);

/// `vector` as a view of `rank` axes that runs along `axis`.
View along_axis(const View& vector, int64_t axis, int64_t rank);

/// Slice i of the result is the sum over the taps t of weights[t, i] times slice indices[t, i] of
/// `data`. A tap of weight 0 adds nothing, even if it meets an infinity; that costs time, which
/// `has_zeros` can save.
View interpolate(const Lowering& lowering, const View& data, int64_t axis, const View& indices,
                 const View& weights, bool has_zeros = true);

/// The Sample primitive, for operands of any float types and an image that may be empty. The result
/// has the wider of their working types. With `nearest`, the image and the result may have any
/// type.
View sample(const Lowering& lowering, const Sample& how, const View& image, const View& points);

}  // namespace tenon::image
