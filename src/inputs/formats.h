#pragma once

// The readers of input files. Each takes a whole file's bytes.

#include "tenon/session.h"

namespace tenon {

NamedTensors parse_npz(std::string_view bytes);

/// Finds the separator, the header and the columns that these inputs need.
NamedTensors parse_csv(std::string_view bytes, const std::vector<ValueInfo>& inputs);

}  // namespace tenon
