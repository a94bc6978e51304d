#pragma once

#include <string_view>

namespace tenon {

/// A flag on a GroupNormalization node: its scale and bias are by group, not by channel.
inline constexpr std::string_view per_group_attribute = "scales_by_group";

}  // namespace tenon
