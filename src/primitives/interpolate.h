#pragma once

namespace tenon {

/// output[o, j, i] = the sum over t of weights[t, j] * data[o, indices[t, j], i], where a weight of
/// 0 adds nothing, whatever it meets.
///
/// The inputs are the data, [outer, length, inner], and the int64 indices and the weights, each
/// [taps, size]. All are row-major, and so is the output, [outer, size, inner]. The indices are in
/// range.
struct Interpolate {};

}  // namespace tenon
