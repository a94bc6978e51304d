#pragma once

#include <string_view>

namespace tenon {

/// (x - mean) * inverse deviation * scale + bias, in that order of inputs. The statistics must be
/// those of x's own channels, since its gradient takes them for that.
inline constexpr std::string_view batch_normalize_operator = "BatchNormalize";

}  // namespace tenon
