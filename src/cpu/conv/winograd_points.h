#pragma once

#include <array>

namespace tenon::cpu {

/// A tile of 4 outputs interpolates at 0, ±near, ±far and infinity. The usual 1 and 2 lose about
/// three times as much to rounding. A tile of 2 uses 0, ±1 and infinity.
inline constexpr float winograd_near = 0.625F;
inline constexpr float winograd_far = 1.5F;
/// Along one axis, 8 points: 0, these with both signs, and infinity.
inline constexpr std::array<float, 3> winograd_line_points = {1, 2, 0.5F};

}  // namespace tenon::cpu
