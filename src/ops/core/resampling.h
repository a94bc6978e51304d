#pragma once

// Reading a tensor between its elements, as gathers and weighted sums.

#include "ops/core/image_views.h"

namespace tenon::image {

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

/// The slices of `data` along `axis` that a vector of indices names. The result lies in memory as
/// `data` does, so a channels-last image moves in whole pixels.
View take(Recorder& recorder, const View& data, int64_t axis, const View& indices);

/// `vector` as a view of `rank` axes that runs along `axis`.
View along_axis(const View& vector, int64_t axis, int64_t rank);

/// Slice i of the result is the sum over the taps t of weights[t, i] times slice indices[t, i] of
/// `data`. A tap of weight 0 adds nothing, even if it meets an infinity; that costs time, which
/// `has_zeros` can save.
View blend(const Lowering& lowering, const View& data, int64_t axis, const View& indices,
           const View& weights, bool has_zeros = true);

/// How an image continues past its edges.
enum class Outside : std::uint8_t { zeros, border, mirror_at_edge, mirror_at_center };

/// Reads `image`, which is [batch, spatial..., channels], at points whose coordinates count pixels.
/// There is one [batch, points] view of floats for each spatial axis. The result is [batch, points,
/// channels]. Unless the interpolation is `nearest`, the image must have its working type.
View sample(const Lowering& lowering, const View& image, const std::vector<View>& coordinates,
            Interpolation interpolation, Outside outside);

}  // namespace tenon::image
