#pragma once

#include <string_view>

namespace tenon {

/// (x - mean) * inverse deviation * scale + bias, in that order of inputs. The statistics must be
/// those of x's own channels, since its gradient takes them for that.
inline constexpr std::string_view batch_normalize_operator = "BatchNormalize";

/// A flag on a GroupNormalization node: its scale and bias are by group, not by channel.
inline constexpr std::string_view per_group_attribute = "scales_by_group";

}  // namespace tenon
