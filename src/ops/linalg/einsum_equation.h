#pragma once

// The equation of an Einsum.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace tenon {

/// One label for each axis. A letter is its own code; the axes of an ellipsis are -1 for the last,
/// -2 for the one before, and so on.
using Labels = std::vector<int>;

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

/// Throws if the text is no equation for inputs of these ranks.
Equation parse_equation(std::string_view text, std::span<const int64_t> ranks);

/// A text for it, with letters of its own choice. Throws if there are not enough.
std::string text_of(const Equation& equation);

}  // namespace tenon
